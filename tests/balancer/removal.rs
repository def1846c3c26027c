//! Backends that leave the config and come back.

use std::fs;
use std::time::Duration;

use kubeha_lb::model::AdminState::{self, Drain, Enabled};
use lab::{Cluster, Node, Signal, eventually, holds_for};
use serde_json::{Value, json};

use super::rig::Rig;
use crate::direct::support::{self as direct, remote_clients};

/// Reloads `node` with the apiservers of the first `count` masters as its backends.
fn list_backends(node: &Node, count: u8) {
    let entry = |n: u8| json!({"name": format!("cp{n}"), "address": format!("192.0.2.1{n}")});
    let reloads = node.status().reload.reloads;
    node.merge_config(json!({"backends": (1..=count).map(entry).collect::<Vec<_>>()}));
    node.process().signal(Signal::HUP);
    eventually("it reloads", || node.status().reload.reloads > reloads);
}

#[track_caller]
fn wait_for_cp3<'a>(nodes: impl IntoIterator<Item = &'a Node>, state: AdminState) {
    for node in nodes {
        eventually(&format!("cp3 is {state:?} on {}", node.name()), || {
            node.status().backends[2].admin_state == state
        });
    }
}

#[track_caller]
fn stays_drained(node: &Node) {
    holds_for(Duration::from_millis(700), "cp3 stays drained", || {
        node.status().backends[2].admin_state == Drain
    });
}

fn drain_cp3(cluster: &Cluster) {
    cluster.nodes[0].cli(&["drain", "cp3"]).success();
    wait_for_cp3(&cluster.nodes, Drain);
}

#[test]
fn a_drain_holds_through_a_rollout_and_ends_with_its_backend() {
    let cluster = Cluster::start(3);
    let nodes = &cluster.nodes;
    drain_cp3(&cluster);
    nodes[..2].iter().for_each(|node| list_backends(node, 2));
    stays_drained(&nodes[2]);
    list_backends(&nodes[0], 3);
    stays_drained(&nodes[0]);

    nodes.iter().for_each(|node| list_backends(node, 2));
    nodes.iter().for_each(|node| list_backends(node, 3));
    wait_for_cp3(nodes, Enabled);

    drain_cp3(&cluster);
    list_backends(&nodes[0], 2);
    let done = nodes[0].cli(&["undrain", "cp3"]).success();
    assert!(done.contains("no longer drained on every node"), "{done}");
    wait_for_cp3(&nodes[1..], Enabled);
    assert!(!nodes[0].cli(&["undrain", "cp9"]).succeeded());
}

#[test]
fn a_node_that_missed_the_removal_neither_loses_the_drain_nor_brings_it_back() {
    let cluster = Cluster::start(3);
    let (nodes, absent) = (&cluster.nodes[..2], &cluster.nodes[2]);
    drain_cp3(&cluster);
    absent.process().stop();
    nodes.iter().for_each(|node| list_backends(node, 2));
    let state_file = |node: &Node| node.socket().with_added_extension("state");
    eventually("the removal is stored", || {
        let stored = fs::read(state_file(&nodes[0])).unwrap();
        serde_json::from_slice::<Value>(&stored).unwrap()["removals"]["removed"]["cp3"].is_u64()
    });
    for node in nodes {
        node.process().stop();
    }
    cluster.nodes.iter().for_each(Node::start);
    eventually("the peers are back", || {
        absent.status().peers.iter().all(|peer| peer.view.is_some())
    });
    stays_drained(absent);

    list_backends(&nodes[0], 3);
    wait_for_cp3([&nodes[0], absent], Enabled);
}

#[test]
fn the_first_releases_state_file_opens_whole_and_its_stale_drain_ends() {
    let rig = Rig::start(2, &[]);
    rig.process.stop();
    let stored = r#"{"backends":{
        "a":{"value":{"state":"drain","weight":null},"stamp":7,"wallMs":7,"node":"lb"},
        "b":{"value":{"state":"enabled","weight":5},"stamp":8,"wallMs":8,"node":"lb"},
        "c":{"value":{"state":"maintenance","weight":9},"stamp":9,"wallMs":9,"node":"lb"}}}"#;
    fs::write(rig.node.socket().with_added_extension("state"), stored).unwrap();
    let rig = Rig::launch(rig.host(), &[], 2, &[]).settled();
    rig.process.wait_for_output("backend c has lost its drain");
    rig.reload(&super::rig::backends(&vec![Value::Null; 3]));
    let overrides = [0, 1, 2].map(|index| rig.backend(index));
    assert_eq!(
        overrides.map(|one| (one.admin_state, one.weight)),
        [(Drain, 1), (Enabled, 5), (Enabled, 1)]
    );
}

fn a_restored_backend_keeps_its_connections(cluster: Cluster) {
    let clients = remote_clients(&cluster, 3);
    let mut watches = clients
        .iter()
        .map(|one| one.watch(cluster.service).unwrap());
    let mut watch = watches.find(|watch| watch.backend == "cp3").unwrap();
    let counted = || -> u64 {
        let on = |node: &Node| node.status().backends[2].connections;
        cluster.nodes.iter().map(on).sum()
    };
    eventually("the watch is counted", || counted() == 1);
    for count in [2, 3] {
        (cluster.nodes.iter()).for_each(|node| list_backends(node, count));
    }
    direct::configure_all(&cluster, "timeouts: {drain: 100ms}");
    holds_for(Duration::from_secs(1), "the watch works", || watch.echoes());
    assert_eq!(counted(), 1);
}

#[test]
fn a_restored_backend_keeps_its_relayed_connections() {
    let cluster = Cluster::builder(3).yaml("timeouts: {drain: 1h}");
    a_restored_backend_keeps_its_connections(cluster.start());
}

#[test]
fn a_restored_backend_keeps_its_direct_connections() {
    let cluster = direct::direct(3).yaml("timeouts: {drain: 1h}");
    a_restored_backend_keeps_its_connections(direct::start(cluster));
}
