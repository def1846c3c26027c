//! The VIP as the kernel has it, on a link that misbehaves.

use std::net::{IpAddr, UdpSocket};

use kubeha_lb::model::{AlarmKind, Role};
use lab::{Cluster, ClusterBuilder, Host, INTERFACE, Signal, VIP, VIP6, eventually};

use super::support::*;

fn both_families(size: u8) -> [ClusterBuilder; 2] {
    [Cluster::builder(size), Cluster::builder(size).ipv6()]
}

fn host_prefix(vip: IpAddr) -> String {
    ipnet::IpNet::from(vip).to_string()
}

#[test]
fn the_vip_is_a_lease_on_the_named_interface() {
    let cluster = Cluster::builder(1).yaml("interface: other0").build();
    let host = &cluster.nodes[0].host;
    host.ip("link add other0 up type veth peer name other1\nlink set other1 up");
    cluster.nodes[0].start();
    becomes_sole_holder(&cluster, 0);
    let line = describe(host, VIP);
    assert!(
        line.contains("other0") && line.contains(&format!("{VIP}/32")),
        "{line}"
    );
    assert!(
        line.contains("dynamic") && !line.contains("valid_lft forever"),
        "{line}"
    );
}

#[test]
fn a_deleted_vip_is_restored_and_does_not_move() {
    for builder in both_families(2) {
        let cluster = builder.start();
        let (holder, before) = (cluster.holder(), transitions(&cluster));
        let vip = host_prefix(cluster.service.ip());
        for _ in 0..3 {
            cluster.nodes[holder]
                .host
                .ip(&format!("address delete {vip} dev {INTERFACE}"));
            becomes_sole_holder(&cluster, holder);
        }
        serves(&cluster);
        assert_eq!(transitions(&cluster), before);
    }
}

#[test]
fn a_leftover_vip_is_cleared_at_start() {
    for builder in both_families(2) {
        let cluster = builder.build();
        cluster.nodes[0].start();
        serves(&cluster);
        // With no lifetime and another prefix, as a killed keepalived may leave it.
        cluster.nodes[1].host.add_address(cluster.service.ip());
        cluster.nodes[1].start();
        assert_eq!(cluster.settle(), 0);
        assert_eq!(transitions(&cluster), [1, 0]);
    }
}

#[test]
fn copies_on_other_interfaces_outlast_a_stop_and_a_start() {
    for forwarding in ["relay", "direct"] {
        let yaml = format!("{{vip: [{VIP}, '{VIP6}'], forwarding: {forwarding}}}");
        let cluster = Cluster::builder(1).yaml(&yaml).start();
        let (node, host) = (&cluster.nodes[0], &cluster.nodes[0].host);
        host.ip("link add kube-ipvs0 type bridge");
        for address in [VIP, VIP6, host.address()].map(host_prefix) {
            host.ip(&format!("address add {address} dev lo"));
            host.ip(&format!("address add {address} dev kube-ipvs0"));
        }
        let copies = || [VIP, VIP6].map(|vip| describe(host, vip).lines().count());
        assert_eq!(node.process().stop().code(), Some(0));
        assert_eq!(copies(), [2, 2]);

        node.start();
        assert_eq!(vip_status(node).interface, INTERFACE);
        assert_eq!(node.process().stop().code(), Some(0));
        assert!(!node.log().contains("leftover"), "{}", node.log());
        assert_eq!(copies(), [2, 2]);
    }
}

/// The holder loses its link and the VIP, returns as a backup, and can later hold the VIP again.
fn survives(builder: ClusterBuilder, lose: impl Fn(&Host), regain: impl Fn(&Host)) {
    let cluster = builder.build();
    start_with_holder(&cluster, 0);
    serves(&cluster);
    let node = &cluster.nodes[0];

    lose(&node.host);
    becomes_sole_holder(&cluster, 1);
    wait_for_role(node, Role::Fault);
    assert!(wait_for_alarm(node, AlarmKind::LinkDown).contains(INTERFACE));

    regain(&node.host);
    // A new link has a new hardware address, which the others would take half a minute to notice.
    cluster.nodes[1].host.ip("neigh flush all");
    wait_for_role(node, Role::Backup);
    assert_eq!(cluster.settle(), 1);
    assert_eq!(alarm(node, AlarmKind::LinkDown), None);

    cluster.nodes[1].host.cut();
    assert_eq!(cluster.successor(1), 0);
    client_learns_of(&cluster, 0);
    serves(&cluster);
}

#[test]
fn the_link_goes_down_and_up() {
    for builder in both_families(2) {
        survives(builder, Host::link_down, Host::link_up);
    }
}

#[test]
fn the_cable_is_pulled_and_put_back() {
    let carrier = |present| move |host: &Host| host.set_carrier(present);
    survives(Cluster::builder(2), carrier(false), carrier(true));
}

#[test]
fn the_link_is_deleted_and_made_anew() {
    for builder in both_families(2) {
        survives(builder, Host::delete_link, Host::create_link);
    }
}

#[test]
fn multicast_is_heard_on_a_link_that_was_made_anew() {
    for builder in both_families(2) {
        let builder = builder.yaml("{vrrp: {multicast: true}, secret: null}");
        survives(builder, Host::delete_link, Host::create_link);
    }
}

#[test]
fn a_link_that_flaps_quickly_leaves_one_holder() {
    let cluster = Cluster::start(3);
    let host = &cluster.nodes[cluster.holder()].host;
    for _ in 0..10 {
        host.link_down();
        host.link_up();
    }
    let holder = cluster.steady_holder_besides(&[]);
    assert_eq!(cluster.settle(), holder);
    serves(&cluster);
}

#[test]
fn an_ipv6_vip_is_usable_at_once_even_while_the_old_holder_has_it() {
    let cluster = Cluster::builder(2).ipv6().start();
    let holder = cluster.holder();
    serves(&cluster);
    // Its kernel still answers for the address, which would fail duplicate address detection.
    cluster.nodes[holder].process().signal(Signal::KILL);
    let successor = cluster.successor(holder);
    eventually("the old lease ends", || {
        let line = describe(&cluster.nodes[successor].host, VIP6);
        assert!(line.contains("nodad"), "{line}");
        assert!(
            !line.contains("dadfailed") && !line.contains("tentative"),
            "{line}"
        );
        cluster.holders() == [successor]
    });
    serves(&cluster);
}

#[test]
fn no_vip_becomes_the_source_toward_other_hosts() {
    for vips in [
        format!("[{VIP}, '{VIP6}']"),
        format!("[{VIP}/24, '{VIP6}/64']"),
    ] {
        let cluster = Cluster::builder(1).yaml(&format!("vip: {vips}")).start();
        let host = &cluster.nodes[0].host;
        eventually("it has both", || host.has_address(VIP6));
        // These share a longer prefix with the VIPs than with the node's own addresses.
        for (unbound, neighbour) in [
            ("0.0.0.0:0", "192.0.2.101:9"),
            ("[::]:0", "[2001:db8::101]:9"),
        ] {
            let socket = host.run(|| UdpSocket::bind(unbound)).unwrap();
            socket.connect(neighbour).unwrap();
            let source = socket.local_addr().unwrap().ip();
            assert_eq!(source, host.address_like(source), "with vip: {vips}");
        }
    }
}
