//! Plain VRRP: transports, priorities, preemption, resignation and announcements.

use std::time::{Duration, Instant};

use kubeha_lb::model::Role;
use lab::{Cluster, ClusterBuilder, VIP, VIP6, eventually};

use super::support::*;

/// Without a peer channel, so that only advertisements tell who holds the VIP.
fn elects_and_fails_over(builder: ClusterBuilder, version: u8, group: Option<&str>) {
    let cluster = builder.yaml("secret: null").start();
    let holder = cluster.holder();
    let (vip, backup) = (
        cluster.service.ip(),
        others(&cluster, holder).next().unwrap(),
    );
    let own_address = backup.host.address_like(vip).to_string();
    let filter = format!("proto 112 and dst host {}", group.unwrap_or(&own_address));
    let adverts = capture(&backup.host, &filter);
    adverts.wait_for_output(&format!("VRRPv{version}, Advertisement"));
    assert!(!adverts.output().contains("bad vrrp cksum"));
    eventually("the backup counts them", || {
        vip_status(backup).adverts_received > 0
    });
    serves(&cluster);

    cluster.nodes[holder].host.cut();
    client_learns_of(&cluster, cluster.successor(holder));
    serves(&cluster);
}

const MULTICAST: &str = "vrrp: {multicast: true}";
const VERSION_2: &str = "vrrp: {version: 2, password: docker}";

#[test]
fn ipv4_unicast() {
    elects_and_fails_over(Cluster::builder(3), 3, None);
}

#[test]
fn ipv4_multicast() {
    elects_and_fails_over(Cluster::builder(3).yaml(MULTICAST), 3, Some("224.0.0.18"));
}

#[test]
fn ipv6_unicast() {
    elects_and_fails_over(Cluster::builder(3).ipv6(), 3, None);
}

#[test]
fn ipv6_multicast() {
    elects_and_fails_over(
        Cluster::builder(3).ipv6().yaml(MULTICAST),
        3,
        Some("ff02::12"),
    );
}

#[test]
fn version_2_unicast() {
    elects_and_fails_over(Cluster::builder(2).yaml(VERSION_2), 2, None);
}

#[test]
fn version_2_multicast() {
    let builder = Cluster::builder(2).yaml(VERSION_2).yaml(MULTICAST);
    elects_and_fails_over(builder, 2, Some("224.0.0.18"));
}

#[test]
fn addresses_of_both_families_move_together() {
    let cluster = Cluster::builder(3)
        .yaml(&format!("vip: [{VIP}, '{VIP6}']"))
        .start();
    let (holder, client) = (cluster.holder(), cluster.client());
    let service6 = (VIP6, cluster.service.port()).into();
    let mut watch6 = client.watch(service6).unwrap();
    let mut watch = idle_watch(&cluster, &client);

    cluster.nodes[holder].host.cut();
    is_reset(&mut watch);
    is_reset(&mut watch6);
    assert!(
        cluster.nodes[cluster.successor(holder)]
            .host
            .has_address(VIP6)
    );
    client.backend(service6).unwrap();
}

#[test]
fn the_highest_priority_succeeds_and_a_recovered_node_leaves_the_vip_there() {
    // By address alone, cp3 would come first.
    let cluster = Cluster::builder(3).priorities(&[250, 200, 50]).build();
    start_with_holder(&cluster, 0);
    cluster.nodes[0].process().kill();
    becomes_sole_holder(&cluster, 1);

    cluster.nodes[0].start();
    assert_eq!(cluster.settle(), 1);
    stays_sole_holder(&cluster, 1, A_WHILE);
}

#[test]
fn with_preemption_a_higher_priority_takes_over_after_the_delay() {
    let cluster = Cluster::builder(2)
        .priorities(&[150, 100])
        .yaml("vrrp: {preempt: true, preemptDelay: 2s}")
        .build();
    cluster.nodes[1].start();
    becomes_sole_holder(&cluster, 1);
    serves(&cluster);
    let mut watch = idle_watch(&cluster, &cluster.client());

    let started = Instant::now();
    cluster.nodes[0].start();
    becomes_sole_holder(&cluster, 0);
    assert!(started.elapsed() >= Duration::from_secs(2));
    is_reset(&mut watch);
    client_learns_of(&cluster, 0);
    stays_sole_holder(&cluster, 0, A_WHILE);
}

#[test]
fn an_equal_priority_never_preempts() {
    let cluster = Cluster::builder(2).yaml("vrrp: {preempt: true}").build();
    start_with_holder(&cluster, 0);
    stays_sole_holder(&cluster, 0, A_WHILE);
}

#[test]
fn without_a_peer_channel_sigterm_resigns_with_priority_zero() {
    let cluster = Cluster::builder(2).yaml("secret: null").start();
    let holder = cluster.holder();
    let adverts = capture(&cluster.nodes[1 - holder].host, "proto 112");

    assert!(cluster.nodes[holder].process().stop().success());
    assert!(!cluster.nodes[holder].host.has_address(VIP));
    adverts.wait_for_output("prio 0,");
    becomes_sole_holder(&cluster, 1 - holder);
}

#[test]
fn a_lone_node_with_no_backend_takes_the_vip_and_serves_once_one_starts() {
    let cluster = Cluster::builder(3).build();
    cluster
        .nodes
        .iter()
        .for_each(|node| node.apiserver().kill());
    cluster.nodes[0].start();
    becomes_sole_holder(&cluster, 0);
    wait_for_role(&cluster.nodes[0], Role::Holder);
    // Longer than a lease.
    stays_sole_holder(&cluster, 0, Duration::from_secs(4));

    cluster.nodes[0].apiserver().restart();
    assert_eq!(cluster.client().backend(cluster.service).unwrap(), "cp1");
    assert!(cluster.nodes[0].process().stop().success());
    assert_eq!(cluster.holders(), [0; 0]);
}

#[test]
fn an_ipv4_claim_is_announced_in_both_forms_of_gratuitous_arp() {
    let cluster = Cluster::builder(1).build();
    let (node, filter) = (&cluster.nodes[0], "arp and ether broadcast");
    let frames = capture(&cluster.client_host, filter);
    node.start();
    frames.wait_for_output(&format!("Reply {VIP} is-at {}", node.host.mac()));
    let is_request = |line: &str| {
        line.starts_with(&node.host.mac())
            && line.contains(&format!("Request who-has {VIP} "))
            && line.contains(&format!("tell {VIP},"))
    };
    eventually("a request is seen", || {
        frames.output().lines().any(is_request)
    });
}

#[test]
fn an_ipv6_claim_is_announced_by_an_overriding_neighbour_advertisement() {
    let cluster = Cluster::builder(1).ipv6().build();
    let frames = capture(&cluster.client_host, "icmp6 and dst host ff02::1");
    cluster.nodes[0].start();
    frames.wait_for_output(&format!("tgt is {VIP6}, Flags [override]"));
    frames.wait_for_output(&format!("length 8 (1): {}", cluster.nodes[0].host.mac()));
    assert!(frames.output().contains("icmp6 sum ok"));
}
