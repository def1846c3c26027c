//! Nodes that must not get the VIP: in another subnet, on the wrong interface, or with priority 0.

use kubeha_lb::model::{AlarmKind, Role};
use lab::{Cluster, Node, eventually};
use serde_json::json;

use super::support::*;

fn edit_node(cluster: &Cluster, index: usize, key: &str, value: serde_json::Value) {
    for node in &cluster.nodes {
        let mut nodes = node.config()["nodes"].take();
        nodes[index][key] = value.clone();
        node.merge_config(json!({"nodes": nodes}));
    }
}

/// cp1 has the highest priority and starts first, and still must not keep or get the VIP.
fn cp1_is_passed_over(cluster: &Cluster) {
    cluster.nodes[0].start();
    becomes_sole_holder(cluster, 0);
    others(cluster, 0).for_each(Node::start);
    let holder = cluster.successor(0);
    becomes_sole_holder(cluster, holder);
    serves(cluster);
    let message = wait_for_alarm(&cluster.nodes[0], AlarmKind::NodeImpaired);
    assert!(message.contains("not on the VIP's network"), "{message}");

    cluster.settle();
    cluster.nodes[holder].cli(&["step-down"]).success();
    let last = 3 - holder;
    becomes_sole_holder(cluster, last);
    cluster.nodes[last].process().kill();
    client_learns_of(cluster, holder);
    assert_eq!(vip_status(&cluster.nodes[0]).transitions, 2);
}

#[test]
fn a_node_in_another_subnet_is_passed_over() {
    let cluster = Cluster::builder(3).priorities(&[200, 150, 100]).build();
    let (router, far) = (cluster.lab.host("router", 1), &cluster.nodes[0].host);
    router.sysctl("ipv4/ip_forward", "1");
    far.delete_link();
    router.ip(&format!(
        "link add eth1 up type veth peer name eth0 netns {}
         address add 198.51.100.1/24 dev eth1",
        far.namespace_pid()
    ));
    far.ip("address add 198.51.100.11/24 dev eth0
            link set eth0 up
            route add default via 198.51.100.1");
    for node in others(&cluster, 0) {
        node.host.ip("route add default via 192.0.2.1");
    }
    edit_node(&cluster, 0, "address", json!("198.51.100.11"));
    cp1_is_passed_over(&cluster);
}

#[test]
fn a_node_whose_interface_is_the_wrong_one_is_passed_over() {
    let cluster = Cluster::builder(3).priorities(&[200, 150, 100]).build();
    cluster.nodes[0]
        .host
        .ip("link add storage type veth peer name far-end
         link set storage up
         link set far-end up
         address add 198.51.100.11/24 dev storage");
    edit_node(&cluster, 0, "interface", json!("storage"));
    cp1_is_passed_over(&cluster);
}

#[test]
fn a_node_with_priority_0_never_holds_and_lets_go_when_it_is_given_that() {
    let cluster = Cluster::builder(2).priorities(&[100, 0]).build();
    let (first, second) = (&cluster.nodes[0], &cluster.nodes[1]);
    second.start();
    lab::holds_for(A_WHILE, "nobody holds", || cluster.holders().is_empty());
    assert_eq!(vip_status(second).reason, "its priority is 0");
    first.start();
    cluster.settle();
    all_become_healthy(&cluster);

    let refusal = first.cli(&["step-down", "--to", "cp2"]);
    assert!(refusal.stderr.contains("has priority 0"), "{refusal:?}");
    assert_eq!(first.cli(&["step-down"]).code, Some(1));
    eventually("a failed step-down leaves the node in line", || {
        second.status().peers[0]
            .view
            .as_ref()
            .is_some_and(|view| !view.leaving)
    });
    assert_eq!(transitions(&cluster), [1, 0]);

    edit_node(&cluster, 1, "priority", json!(100));
    edit_node(&cluster, 0, "priority", json!(0));
    becomes_sole_holder(&cluster, 1);
    assert_eq!(vip_status(first).role, Role::Backup);
}
