//! The networks that real clusters have around the VIP.

use std::io::ErrorKind;

use kubeha_lb::model::Forwarding;
use lab::{Cluster, Host, VIP, VIP6, eventually};

use super::support::*;
use crate::admin::tell;
use crate::failover::support::RESET_LIMIT;
use crate::net::interception::pod_behind;

/// A client at 198.51.100.2 and 2001:db8:1::2, which the masters reach through a router.
fn behind_router(cluster: &Cluster) -> (Host, Host) {
    let (router, client) = (
        cluster.lab.host("router", 1),
        cluster.lab.unplugged_host("far", 60),
    );
    router.ip(&format!(
        "link add far up type veth peer name eth0 netns {}
         address add 198.51.100.1/24 dev far
         address add 2001:db8:1::1/64 dev far nodad
         address add fe80::1/64 dev far nodad",
        client.namespace_pid()
    ));
    client.ip("link set eth0 up
         address add 198.51.100.2/24 dev eth0
         address add 2001:db8:1::2/64 dev eth0 nodad
         route add default via 198.51.100.1
         route add default via 2001:db8:1::1
         link show eth0");
    router.ip("link show far");
    router.sysctl("ipv4/ip_forward", "1");
    router.sysctl("ipv6/conf/all/forwarding", "1");
    for node in &cluster.nodes {
        node.host.ip(
            "route add 198.51.100.0/24 via 192.0.2.1\nroute add 2001:db8:1::/64 via 2001:db8::1",
        );
    }
    (router, client)
}

/// Leaves only a backup's apiserver to take new connections, and returns that node.
fn use_only_a_backup(cluster: &Cluster) -> &lab::Node {
    let owner = &cluster.nodes[(cluster.holder() + 1) % cluster.nodes.len()];
    for node in cluster
        .nodes
        .iter()
        .filter(|node| node.name() != owner.name())
    {
        owner.cli(&["drain", node.name()]).success();
    }
    eventually("only it is used", || {
        let backends = backends(cluster, &remote_clients(cluster, 3));
        tally(&backends) == [(owner.name(), 3)]
    });
    owner
}

#[test]
fn large_replies_reach_a_client_behind_a_small_mtu() {
    for builder in [direct(3), direct(3).ipv6()] {
        let cluster = start(builder);
        let (router, client) = behind_router(&cluster);
        // On the route, so that the client still announces a full segment size.
        router.ip(
            "route replace 198.51.100.0/24 dev far mtu lock 1280\nroute add 2001:db8:1::2/128 \
             dev far mtu lock 1280",
        );
        let owner = use_only_a_backup(&cluster);
        let mut watch = client.client().watch(cluster.service).unwrap();
        assert_eq!(watch.backend, owner.name());
        watch.echo(&"large ".repeat(50_000)[..299_999]).unwrap();
        let own = watch.tcp().local_addr().unwrap().ip();
        assert!(
            owner
                .host
                .ip(&format!("route get {own}"))
                .contains("mtu 1280")
        );
    }
}

#[test]
fn pods_on_the_masters_outlive_a_move_and_are_drained() {
    for (builder, is_bridged) in [
        (direct(3), false),
        (direct(3).yaml("port: 6443"), true),
        (direct(3).ipv6(), true),
    ] {
        let cluster = builder
            .yaml("sticky: {enabled: false}\nbalance: least-connections")
            .build();
        let pods: Vec<Host> = cluster
            .nodes
            .iter()
            .map(|node| pod_behind(&node.host, is_bridged))
            .collect();
        let cluster = start_built(cluster);
        let open = |pod: &Host| [(); 4].map(|()| pod.client().watch(cluster.service).unwrap());
        let mut watches: Vec<_> = pods.iter().flat_map(open).collect();
        eventually("they are direct", || {
            direct_connections(&cluster.nodes) == 12
        });
        for _ in 0..2 {
            move_vip(&cluster);
            assert!(watches.iter_mut().all(lab::Watch::echoes));
        }
        let backend = watches[0].backend.clone();
        tell(
            &cluster.nodes[0].socket(),
            &format!("shutdown sessions server kubeha-lb/{backend}\n"),
        );
        for watch in &mut watches {
            match watch.backend == backend {
                true => assert_eq!(
                    watch.wait_closed(RESET_LIMIT),
                    Some(ErrorKind::ConnectionReset)
                ),
                false => assert!(watch.echoes()),
            }
        }
        let apiserver = cluster.nodes[cluster.index_of(&backend)].apiserver();
        eventually("the apiserver has let go", || apiserver.open_watches() == 0);
    }
}

#[test]
fn a_client_that_the_holder_would_not_forward_takes_the_relay() {
    let cluster = start(direct(2));
    let holder = &cluster.nodes[cluster.holder()];
    let client = pod_behind(&holder.host, false);
    holder.host.sysctl("ipv4/ip_forward", "0");
    let owner = use_only_a_backup(&cluster);
    for _ in 0..3 {
        assert_eq!(
            client.client().backend(cluster.service).unwrap(),
            owner.name()
        );
    }
}

#[test]
fn a_master_that_dials_from_another_address_is_served_while_its_daemon_is_down() {
    let cluster = start(direct(2));
    let backup = use_only_a_backup(&cluster);
    let source = "192.0.2.77".parse().unwrap();
    backup.host.add_address(source);
    let client = backup.host.client().with_source(source);
    assert_eq!(client.backend(cluster.service).unwrap(), backup.name());
    backup.process().stop();
    // Once its rules leave it to the holder, which steers it straight back.
    eventually("another node serves it", || {
        client.backend(cluster.service).unwrap() != backup.name()
    });
}

#[test]
fn strict_hosts_forward_directly() {
    let firewall = "table inet firewall {
        chain early { type filter hook prerouting priority mangle; ct state invalid drop; }
        chain input {
            type filter hook input priority 0; policy drop;
            iif lo accept
            ct state invalid drop
            ct state established,related accept
            tcp dport { 6443, 8443, 8405 } tcp flags syn / syn,ack accept
            meta l4proto 112 accept
        }
        chain forward { type filter hook forward priority 0; policy drop; }
        chain output { type filter hook output priority 0; ct state invalid drop; }
    }";
    let cluster = direct(3).build();
    for host in cluster.nodes.iter().map(|node| &node.host) {
        host.nft(firewall);
        host.sysctl("ipv4/conf/all/rp_filter", "1");
        host.sysctl("ipv4/ip_forward", "1");
        host.sysctl("netfilter/nf_conntrack_tcp_loose", "0");
    }
    outlive_a_move_and_a_power_cut(&start_built(cluster));
}

#[test]
fn the_vip_may_be_on_a_bridge() {
    for port in [8443, 6443] {
        let cluster = direct(3).yaml(&format!("port: {port}")).build();
        for host in cluster.nodes.iter().map(|node| &node.host) {
            host.ip(&format!(
                "link add br0 up type bridge forward_delay 0 mcast_snooping 0
                 address flush dev eth0
                 link set eth0 master br0
                 address add {}/24 dev br0
                 link show br0",
                host.address()
            ));
            host.sysctl("bridge/bridge-nf-call-iptables", "1");
        }
        outlive_a_move_and_a_power_cut(&start_built(cluster));
    }
}

#[test]
fn the_relay_may_listen_on_the_vip_alone() {
    outlive_a_move_and_a_power_cut(&start(direct(3).yaml("listenAddress: 192.0.2.100")));
}

fn outlive_a_move_and_a_power_cut(cluster: &Cluster) {
    let mut crowd = Crowd::gather(cluster);
    let holder = move_vip(cluster);
    crowd.assert_all_survive("a move");
    let mut crowd = crowd.without_node(holder);
    cluster.nodes[holder].host.cut();
    crowd.expect_resets(|one| one.watch.backend == cluster.nodes[holder].name());
    crowd.assert_all_survive("the power cut");

    let successor = cluster.successor(holder);
    let backup = &cluster.nodes[3 - holder - successor];
    tell(
        &backup.socket(),
        &format!("shutdown sessions server kubeha-lb/{}\n", backup.name()),
    );
    crowd.expect_resets(|one| one.watch.backend == backup.name());
}

#[test]
fn each_family_of_a_dual_stack_vip_goes_direct_if_the_nodes_have_addresses_in_it() {
    let nodes = (11..14).map(|n| {
        format!(
            "{{name: cp{}, address: 192.0.2.{n}, secondaryAddress: '2001:db8::{n}'}}",
            n - 10
        )
    });
    let cluster = start(direct(3).yaml(&format!("vip: [{VIP}, '{VIP6}']")));
    let services = [VIP, VIP6].map(|vip| (vip, 8443).into());
    let status = cluster.status(0).forwarding;
    assert_eq!(status.path, Forwarding::Direct);
    assert!(
        status.reason.contains("`secondaryAddress`"),
        "{}",
        status.reason
    );
    assert!(cluster.client().backend(services[1]).is_ok());

    for node in &cluster.nodes {
        node.process().stop();
        node.configure(&format!(
            "nodes: [{}]",
            nodes.clone().collect::<Vec<_>>().join(", ")
        ));
    }
    let cluster = start_built(cluster);
    eventually("both families are direct", || {
        cluster
            .nodes
            .iter()
            .all(|node| !node.status().forwarding.reason.contains("relay"))
    });
    let mut watches = Vec::new();
    for service in services {
        let sources = cluster
            .client_host
            .add_client_addresses_like(service.ip(), 3)
            .into_iter();
        watches.extend(
            sources.map(|source| cluster.client().with_source(source).watch(service).unwrap()),
        );
    }
    move_vip(&cluster);
    assert!(watches.iter_mut().all(lab::Watch::echoes));
    eventually("each backend counts two", || {
        cluster
            .nodes
            .iter()
            .enumerate()
            .all(|(index, node)| node.status().backends[index].connections == 2)
    });
}
