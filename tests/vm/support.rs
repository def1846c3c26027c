//! The failovers that every kind of host must pass, on both paths.

use std::net::IpAddr;

use kubeha_lb::model::Forwarding;
use lab::{Cluster, ClusterBuilder, Node, eventually};

use crate::direct::support::{
    Crowd, apiserver_sees, direct, direct_connections, move_vip, ms, start_built, wait_until_direct,
};
use crate::failover::support::{all_become_healthy, idle_watch, is_reset, serves, vip_status};

/// Each path with each IP family, of which one shares the apiservers' port.
pub fn each_path_and_family() -> [ClusterBuilder; 4] {
    let relay = || Cluster::builder(3);
    [
        relay().yaml("port: 6443"),
        relay().ipv6(),
        direct(3),
        direct(3).ipv6().yaml("port: 6443"),
    ]
}

pub fn is_direct(cluster: &Cluster) -> bool {
    cluster.nodes[0].config()["forwarding"] == Forwarding::Direct.to_string()
}

/// Starts every node, which must find `link` by itself and have nothing to complain of.
#[track_caller]
pub fn start_on(cluster: Cluster, link: &str) -> Cluster {
    println!("{} with direct: {}", cluster.service, is_direct(&cluster));
    let cluster = match is_direct(&cluster) {
        true => start_built(cluster),
        false => {
            cluster.nodes.iter().for_each(Node::start);
            cluster.settle();
            cluster
        }
    };
    all_become_healthy(&cluster);
    for node in &cluster.nodes {
        assert_eq!(vip_status(node).interface, link);
    }
    cluster
}

/// A step-down, and then a power cut of the new holder.
pub fn fails_over(cluster: &Cluster) {
    match is_direct(cluster) {
        true => direct_connections_outlive_both(cluster),
        false => relayed_connections_are_reset_by_both(cluster),
    }
    serves(cluster);
}

fn relayed_connections_are_reset_by_both(cluster: &Cluster) {
    let mut watch = idle_watch(cluster, &cluster.client());
    let holder = move_vip(cluster);
    is_reset(&mut watch);
    let mut watch = idle_watch(cluster, &cluster.client_not_stuck_to(holder));
    cluster.nodes[holder].host.cut();
    is_reset(&mut watch);
    cluster.successor(holder);
}

fn direct_connections_outlive_both(cluster: &Cluster) {
    eventually("earlier connections have ended", || {
        direct_connections(&cluster.nodes) == 0
    });
    let mut crowd = Crowd::gather(cluster);
    if cluster.service.is_ipv6() {
        // There the holder's own connections end at a move.
        crowd.members.retain(|one| one.node.is_none());
    }
    let holder = move_vip(cluster);
    crowd.assert_all_survive("a move");
    let mut crowd = crowd.without_node(holder);
    cluster.nodes[holder].host.cut();
    crowd.expect_resets(|one| one.watch.backend == cluster.nodes[holder].name());
    crowd.assert_all_survive("the power cut");
    cluster.successor(holder);
}

/// For the tests that change the files and services of the machine itself.
#[track_caller]
pub fn assert_in_the_vm() {
    let is_ours = std::path::Path::new("/lab/arguments").exists();
    assert!(is_ours, "only scripts/test-vm may run this test");
}

/// Opens direct connections to every node while `holder` has the VIP.
#[track_caller]
pub fn serves_directly_through(cluster: &Cluster, holder: usize) -> Crowd<'_> {
    cluster.nodes.iter().for_each(wait_until_direct);
    // A node that has just appeared is offered connections once it has answered a probe.
    std::thread::sleep(ms(300));
    assert_eq!(cluster.holders(), [holder]);
    let crowd = Crowd::gather(cluster);
    for node in &cluster.nodes {
        let is_remote = |address: &IpAddr| cluster.client_host.has_address(*address);
        let seen = apiserver_sees(node);
        assert_eq!(seen.iter().filter(|one| is_remote(one)).count(), 10);
    }
    crowd
}
