//! The VIP follows the host's own address, whatever a network manager does with it.

use std::net::{IpAddr, UdpSocket};

use kubeha_lb::model::{AlarmKind, Role};
use lab::{Cluster, Host, Node, Signal, VIP, VIP6, eventually};

use super::support::*;
use crate::direct::support::wait_until_direct;

const BRIDGE: &str = "link add br0 up type bridge forward_delay 0 mcast_snooping 0";

/// The interfaces that have `address`.
fn links_with(host: &Host, address: IpAddr) -> Vec<String> {
    let name = |line: &str| line.split_whitespace().nth(1).unwrap().to_owned();
    describe(host, address).lines().map(name).collect()
}

/// Changes every host, and expects the cluster to serve from `link`.
#[track_caller]
fn follows(cluster: &Cluster, link: &str, change: impl Fn(&Host) -> String) {
    for node in &cluster.nodes {
        node.host.ip(&change(&node.host));
        // The kernel may take a second to act on a new carrier, unless it is asked.
        node.host.ip(&format!("link show {link}"));
    }
    let is_direct = cluster.nodes[0].config()["forwarding"] == "direct";
    for node in &cluster.nodes {
        node.host.ip("neigh flush all");
        eventually(&format!("{} is on {link}", node.name()), || {
            let status = vip_status(node);
            status.interface == link && status.role != Role::Fault
        });
        if is_direct {
            eventually(&format!("the rules name only {link}"), || {
                let rules = node.host.nft("list ruleset");
                let hooks = rules.lines().filter(|line| line.contains("hook ingress"));
                let named = rules.lines().filter(|line| line.contains("iifname"));
                let is_right = |line: &str| line.contains(link) && !line.contains("devices");
                hooks.clone().count() == 1 && hooks.chain(named).all(is_right)
            });
            wait_until_direct(node);
        }
    }
    eventually(&format!("the VIP is on {link} alone"), || {
        let links = cluster.nodes.iter().map(|node| links_with(&node.host, VIP));
        let mut links: Vec<_> = links.flatten().collect();
        links.dedup();
        links == [link] && cluster.holders().len() == 1
    });
    // The apiserver would answer on port 6443 without us, but then only the holder's.
    let mut seen = std::collections::BTreeSet::new();
    let client = cluster.client().with_timeout(A_WHILE / 4);
    eventually("both backends serve", || {
        seen.extend(client.backend(cluster.service));
        seen.len() == 2
    });
}

#[test]
fn the_vip_follows_the_address_through_a_rename_and_onto_a_bridge() {
    for forwarding in ["relay", "direct"] {
        let yaml = format!("{{forwarding: {forwarding}, port: 6443, sticky: {{enabled: false}}}}");
        let cluster = Cluster::builder(2).yaml(&yaml).start();
        follows(&cluster, "lan0", |_| {
            "link set eth0 down\nlink set eth0 name lan0\nlink set lan0 up".into()
        });
        // The address stays on the port too, and only its route goes.
        follows(&cluster, "br0", |host| {
            format!(
                "{BRIDGE}
                 link set lan0 master br0
                 route delete 192.0.2.0/24 dev lan0
                 address add {}/24 dev br0",
                host.address()
            )
        });
        // As a bond or a VLAN is made anew: the same name, with another index and MAC.
        follows(&cluster, "br0", |host| {
            format!(
                "address flush dev lan0
                 link delete br0
                 {BRIDGE}
                 link set br0 address {}
                 link set lan0 master br0
                 address add {}/24 dev br0",
                host.mac().replacen("02", "06", 1),
                host.address()
            )
        });
        // The rules for a bridge hold its MAC.
        follows(&cluster, "br0", |host| {
            format!(
                "link set br0 address {}",
                host.mac().replacen("02", "0a", 1)
            )
        });
        for host in cluster.nodes.iter().map(|node| &node.host) {
            eventually("no rule has the former MAC", || {
                let (rules, former) =
                    (host.nft("list ruleset"), host.mac().replacen("02", "06", 1));
                !rules.contains(&former)
                    && rules.contains("ether daddr") == (forwarding == "direct")
            });
        }
    }
}

fn source_toward(host: &Host, neighbour: &str) -> IpAddr {
    let socket = host.run(|| UdpSocket::bind("0.0.0.0:0")).unwrap();
    socket.connect((neighbour, 9)).unwrap();
    socket.local_addr().unwrap().ip()
}

#[test]
fn an_address_that_is_added_again_at_once_stays_ahead_of_the_vips() {
    let second: IpAddr = [192, 0, 2, 101].into();
    for (forwarding, promotes) in [("relay", "0"), ("direct", "0"), ("direct", "1")] {
        let yaml = format!("{{forwarding: {forwarding}, vip: [{VIP}, {second}]}}");
        let cluster = Cluster::builder(1).yaml(&yaml).start();
        let (node, host) = (&cluster.nodes[0], &cluster.nodes[0].host);
        host.sysctl("ipv4/conf/all/promote_secondaries", promotes);
        host.sysctl("ipv4/conf/eth0/promote_secondaries", promotes);
        // First too quick for the daemon to see the address gone, and then in a race with it.
        for signal in [Signal::STOP, Signal::CONT] {
            node.process().signal(signal);
            host.ip("address delete 192.0.2.11/24 dev eth0\naddress add 192.0.2.11/24 dev eth0");
            node.process().signal(Signal::CONT);
            eventually("the node's address is the first of three", || {
                let listing = host.exec("ip", &["-4", "-oneline", "address", "show", "eth0"]);
                let lines: Vec<_> = listing.lines().collect();
                lines.len() == 3 && lines[0].contains("192.0.2.11/24")
            });
            assert_eq!(source_toward(host, "192.0.2.102"), host.address());
            serves(&cluster);
        }
    }
}

#[track_caller]
fn sits_out(node: &Node, cause: &str) {
    eventually(&format!("the alarm says {cause:?}"), || {
        alarm(node, AlarmKind::LinkDown).is_some_and(|message| message.contains(cause))
    });
    wait_for_role(node, Role::Fault);
}

#[test]
fn neither_a_copy_of_the_address_nor_a_duplicate_is_followed() {
    let cluster = Cluster::builder(1).ipv6().start();
    let (node, host) = (&cluster.nodes[0], &cluster.nodes[0].host);
    host.ip("link add kube-ipvs0 up type bridge
         address add 2001:db8::11/128 dev kube-ipvs0 nodad
         address add 2001:db8::100/128 dev kube-ipvs0 nodad
         address add 2001:db8::11/128 dev lo
         address delete 2001:db8::11/64 dev eth0");
    sits_out(node, "lost its address");
    assert_eq!(links_with(host, VIP6), ["kube-ipvs0"]);

    cluster.client_host.add_address(host.address6());
    host.ip("address add 2001:db8::11/64 dev eth0");
    sits_out(node, "another host has this node's address");

    (cluster.client_host).ip("address delete 2001:db8::11/64 dev eth0");
    host.ip("address delete 2001:db8::11/64 dev eth0");
    host.add_address(host.address6());
    wait_for_role(node, Role::Holder);
    assert_eq!(vip_status(node).interface, "eth0");
}

#[test]
fn without_nodes_a_new_address_on_a_new_interface_will_do() {
    let yaml = "{nodes: null, secret: null, backends: [{address: 127.0.0.1}]}";
    let cluster = Cluster::builder(2).yaml(yaml).build();
    cluster.nodes[0].start();
    becomes_sole_holder(&cluster, 0);
    cluster.nodes[1].start();
    cluster.nodes[0].host.ip(&format!(
        "{BRIDGE}
         link set eth0 master br0
         link show br0
         address add 192.0.2.21/24 dev br0
         address delete 192.0.2.11/24 dev eth0"
    ));
    eventually("the other node hears the new address", || {
        vip_status(&cluster.nodes[1]).holder.as_deref() == Some("192.0.2.21")
    });
    assert_eq!(links_with(&cluster.nodes[0].host, VIP), ["br0"]);
    serves(&cluster);
}
