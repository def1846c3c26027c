//! What doesn't belong to the cluster is ignored, counted and named.

use std::net::{IpAddr, SocketAddr};

use kubeha_lb::model::{AlarmKind, Channel};
use lab::{Cluster, Host, Node, VIP, eventually};
use serde_json::json;
use socket2::{Domain, Socket, Type};

use super::support::*;

fn rejected(node: &Node) -> u64 {
    vip_status(node).adverts_rejected.values().sum()
}

#[track_caller]
fn is_counted_and_named(node: &Node, name: &str) {
    eventually("it is counted", || rejected(node) > 0);
    let message = wait_for_alarm(node, AlarmKind::AdvertsRejected);
    assert!(message.contains(name), "{message}");
    let shown = node.cli(&["status"]).stdout;
    assert!(shown.contains(name), "{shown}");
}

/// Sends a well-formed version 3 advertisement of our VIP and router id, with priority 254.
fn advertise(from: &Host, to: IpAddr) {
    let [IpAddr::V4(source), IpAddr::V4(target), IpAddr::V4(vip)] = [from.address(), to, VIP]
    else {
        unreachable!("this test uses IPv4");
    };
    let mut packet = [&[0x31, 51, 254, 1, 0, 10, 0, 0][..], &vip.octets()].concat();
    let protocol = pnet_packet::ip::IpNextHeaderProtocols::Vrrp;
    let checksum = pnet_packet::util::ipv4_checksum(&packet, 3, &[], &source, &target, protocol);
    packet[6..8].copy_from_slice(&checksum.to_be_bytes());

    let socket =
        from.run(|| Socket::new(Domain::IPV4, Type::from(libc::SOCK_RAW), Some(112.into())));
    let socket = socket.unwrap();
    socket.set_ttl_v4(255).unwrap();
    socket
        .send_to(&packet, &SocketAddr::new(to, 0).into())
        .unwrap();
}

#[test]
fn a_strangers_advertisement_is_ignored() {
    let cluster = Cluster::builder(2).build();
    start_with_holder(&cluster, 0);
    let (holder, stranger) = (&cluster.nodes[0], cluster.lab.host("stranger", 66));
    assert_eq!(rejected(holder), 0);
    lab::holds_for(A_WHILE, "the holder stays", || {
        advertise(&stranger, holder.host.address());
        cluster.holders() == [0]
    });
    is_counted_and_named(holder, "192.0.2.66");
    assert_eq!(transitions(&cluster), [1, 0]);

    // From a listed node the same packet counts, so only its source was wrong.
    eventually("the holder gives way", || {
        advertise(&cluster.nodes[1].host, holder.host.address());
        vip_status(holder).transitions > 1
    });
}

#[test]
fn another_cluster_with_our_router_id_is_ignored() {
    // With no `nodes`, only its address list tells the other cluster from ours.
    for nodes in [
        "{}",
        "{nodes: null, secret: null, interface: eth0, backends: [{address: 192.0.2.11}]}",
    ] {
        let cluster = Cluster::builder(2)
            .yaml("vrrp: {multicast: true}")
            .yaml(nodes)
            .build();
        cluster.nodes[0].start();
        becomes_sole_holder(&cluster, 0);
        cluster.nodes[1].start();
        let config = json!({
            "apiVersion": "kubeha-lb/v1",
            "vip": "192.0.2.101",
            "nodes": [{"name": "other", "address": "192.0.2.66"}],
            "vrrp": {"multicast": true, "priority": 250},
        });
        let other = Node::new(cluster.lab.host("other", 66), config, true);
        other.start();
        wait_for_role(&other, kubeha_lb::model::Role::Holder);

        for node in &cluster.nodes {
            is_counted_and_named(node, "192.0.2.66");
        }
        assert_eq!(transitions(&cluster), [1, 0]);
        // Its advertisements don't pass for our holder's, either.
        cluster.nodes[0].host.cut();
        assert_eq!(cluster.successor(0), 1);
    }
}

#[test]
fn a_botched_rotation_of_the_secret_is_no_partition() {
    let cluster = Cluster::builder(3).priorities(&[200, 150, 100]).build();
    start_with_holder(&cluster, 0);
    cluster.nodes[0].configure("secret: not-the-same-secret-at-all");
    lab::eventually("both channels close", || {
        cluster
            .status(0)
            .peers
            .iter()
            .all(|peer| peer.view.is_none())
    });
    let adverts = capture(&cluster.nodes[1].host, "proto 112");
    adverts.wait_for_output("prio ");
    assert!(
        adverts.output().contains("prio 200"),
        "{}",
        adverts.output()
    );
    assert_eq!(vip_status(&cluster.nodes[0]).advertised_priority, Some(200));
}

#[test]
fn a_wrong_secret_closes_only_the_peer_channel() {
    let cluster = Cluster::builder(2).build();
    cluster.nodes[1].configure("secret: not-the-same-secret-at-all");
    cluster.nodes[0].start();
    becomes_sole_holder(&cluster, 0);
    cluster.nodes[1].start();

    for (node, peer) in [(0, "cp2"), (1, "cp1")] {
        let node = &cluster.nodes[node];
        let message = wait_for_alarm(node, AlarmKind::WrongSecret);
        assert!(
            message.contains(peer) && message.contains("secret"),
            "{message}"
        );
        let peer = &node.status().peers[0];
        assert!(
            peer.channel == Channel::Down && peer.auth_failures > 0,
            "{peer:?}"
        );
        let shown = node.cli(&["status"]).stdout;
        assert!(shown.contains("secret"), "{shown}");
        assert!(!(shown + &node.log()).contains("not-the-same"));
    }
    stays_sole_holder(&cluster, 0, A_WHILE);
    cluster.nodes[0].host.cut();
    assert_eq!(cluster.successor(0), 1);
}
