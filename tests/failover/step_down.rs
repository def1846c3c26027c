//! `kubeha-lb step-down`.

use lab::Cluster;

use super::faults::Scene;
use super::support::*;

#[test]
fn the_holder_hands_over_without_refusing_a_connection() {
    let scene = Scene::new(Cluster::start(3));
    let holder = &scene.cluster.nodes[scene.holder];
    holder.cli(&["step-down"]).success();
    assert!(
        !scene.cluster.holders().contains(&scene.holder),
        "it returned too soon"
    );
    assert!(holder.process().is_running());
    scene.assert_handed_over();
}

#[test]
fn preemption_does_not_undo_it_but_the_node_is_still_a_last_resort() {
    let cluster = Cluster::builder(2)
        .priorities(&[200, 100])
        .yaml("vrrp: {preempt: true}")
        .build();
    start_with_holder(&cluster, 0);
    cluster.nodes[0].cli(&["step-down"]).success();
    stays_sole_holder(&cluster, 1, A_WHILE);

    cluster.nodes[1].host.cut();
    assert_eq!(cluster.successor(1), 0);
}

#[test]
fn to_names_the_successor_from_any_node_and_preemption_leaves_it() {
    let cluster = Cluster::builder(3)
        .priorities(&[200, 150, 100])
        .yaml("vrrp: {preempt: true}")
        .build();
    start_with_holder(&cluster, 0);
    cluster.nodes[0]
        .cli(&["step-down", "--to", "cp3"])
        .success();
    becomes_sole_holder(&cluster, 2);
    stays_sole_holder(&cluster, 2, A_WHILE);

    cluster.nodes[1]
        .cli(&["step-down", "--to", "cp1"])
        .success();
    becomes_sole_holder(&cluster, 0);
}

#[test]
fn to_an_unknown_or_stopped_node_is_refused_and_moves_nothing() {
    let cluster = Cluster::builder(3).build();
    start_with_holder(&cluster, 0);
    assert!(cluster.nodes[2].process().stop().success());
    for name in ["cp9", "cp3"] {
        let output = cluster.nodes[0].cli(&["step-down", "--to", name]);
        assert_eq!(output.code, Some(1), "{output:?}");
        assert!(output.stderr.contains(name), "{output:?}");
    }
    stays_sole_holder(&cluster, 0, A_WHILE);
    assert_eq!(vip_status(&cluster.nodes[0]).transitions, 1);
}

#[test]
fn on_a_backup_it_moves_nothing_and_that_node_is_passed_over() {
    let cluster = Cluster::builder(3).priorities(&[200, 150, 100]).build();
    start_with_holder(&cluster, 0);
    cluster.nodes[1].cli(&["step-down"]).success();
    stays_sole_holder(&cluster, 0, A_WHILE);
    assert_eq!(transitions(&cluster), [1, 0, 0]);

    cluster.nodes[0].cli(&["step-down"]).success();
    becomes_sole_holder(&cluster, 2);
}

#[test]
fn with_nobody_to_take_over_it_fails_and_keeps_serving() {
    let cluster = Cluster::builder(2).build();
    cluster.nodes[0].start();
    let traffic = cluster.traffic();
    let output = cluster.nodes[0].cli(&["step-down"]);
    assert_eq!(output.code, Some(1), "{output:?}");
    stays_sole_holder(&cluster, 0, A_WHILE);
    traffic.stop().assert_none_failed();
}

#[test]
fn it_works_without_a_peer_channel() {
    let cluster = Cluster::builder(2).yaml("secret: null").build();
    start_with_holder(&cluster, 1);
    cluster.nodes[1].cli(&["step-down"]).success();
    becomes_sole_holder(&cluster, 0);
    stays_sole_holder(&cluster, 0, A_WHILE);
}
