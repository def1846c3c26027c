//! A firewall that lets no advertisement through.

use std::time::Duration;

use kubeha_lb::model::AlarmKind;
use lab::{Behaviour, Cluster, Node, eventually};

use super::faults::Scene;
use super::support::*;

fn block_adverts(cluster: &Cluster) {
    for node in &cluster.nodes {
        node.host.drop_incoming("meta l4proto { 112, udp }");
    }
}

fn block_adverts_and_peers(cluster: &Cluster) {
    block_adverts(cluster);
    for node in &cluster.nodes {
        node.host.drop_incoming("tcp dport 8405");
    }
}

#[test]
fn blocking_protocol_112_moves_nothing_and_raises_an_alarm_until_it_ends() {
    let mut scene = Scene::new(Cluster::start(3));
    let (cluster, holder) = (&scene.cluster, scene.holder);
    let before = transitions(cluster);

    block_adverts(cluster);
    stays_sole_holder(cluster, holder, A_WHILE);
    for backup in others(cluster, holder) {
        let message = wait_for_alarm(backup, AlarmKind::AdvertsBlocked);
        assert!(message.contains("protocol 112"), "{message}");
        backup.process().wait_for_output("protocol 112");
        assert!(backup.cli(&["status"]).stdout.contains("protocol 112"));
    }

    cluster
        .nodes
        .iter()
        .for_each(|node| node.host.open_firewall());
    eventually("the alarms end", || {
        others(cluster, holder).all(|node| alarm(node, AlarmKind::AdvertsBlocked).is_none())
    });
    assert_eq!(transitions(cluster), before);
    assert!(scene.watch.echoes());
    scene.traffic.stop().assert_none_failed();
}

#[test]
fn behind_a_firewall_frozen_backends_move_nothing() {
    let cluster = Cluster::start(3);
    let (holder, before) = (cluster.holder(), transitions(&cluster));
    block_adverts(&cluster);
    for node in &cluster.nodes {
        node.apiserver().set_behaviour(Behaviour::Silent);
    }
    stays_sole_holder(&cluster, holder, Duration::from_secs(6));
    assert_eq!(transitions(&cluster), before);
}

/// Nodes that start together may both claim, so this waits for a holder that lasts.
#[track_caller]
fn lasting_holder(cluster: &Cluster, dead: &[usize]) -> usize {
    let holder = cluster.steady_holder_besides(dead);
    lab::holds_for(Duration::from_secs(3), "one holder remains", || {
        cluster.holders_besides(dead) == [holder]
    });
    holder
}

fn one_holder_emerges_and_one_succeeds_it(cluster: &Cluster) {
    block_adverts_and_peers(cluster);
    cluster.nodes.iter().for_each(Node::start);
    let first = lasting_holder(cluster, &[]);
    serves(cluster);

    cluster.nodes[first].host.cut();
    let second = lasting_holder(cluster, &[first]);
    client_learns_of(cluster, second);
    serves(cluster);

    cluster.nodes[second].process().kill();
    client_learns_of(cluster, cluster.holder_besides(&[first, second]));
    serves(cluster);
}

#[test]
fn behind_a_firewall_from_the_start_one_holder_emerges_and_one_succeeds_it() {
    one_holder_emerges_and_one_succeeds_it(&Cluster::builder(3).build());
}

#[test]
fn behind_a_firewall_from_the_start_on_ipv6() {
    one_holder_emerges_and_one_succeeds_it(&Cluster::builder(3).ipv6().build());
}

#[test]
fn behind_a_firewall_a_node_that_starts_later_does_not_claim() {
    let cluster = Cluster::builder(2).priorities(&[100, 200]).build();
    block_adverts_and_peers(&cluster);
    cluster.nodes[0].start();
    serves(&cluster);

    cluster.nodes[1].start();
    wait_for_alarm(&cluster.nodes[1], AlarmKind::AdvertsBlocked);
    assert_eq!(cluster.holders(), [0]);
    assert_eq!(transitions(&cluster), [1, 0]);
}

fn two_holders_that_hear_nothing_find_each_other(cluster: &Cluster) {
    block_adverts_and_peers(cluster);
    cluster.lab.partition(&[&cluster.nodes[1].host]);
    cluster.nodes.iter().for_each(Node::start);
    eventually("each side has a holder", || cluster.holders() == [0, 1]);
    serves(cluster);

    cluster.lab.heal();
    // Both serve, so rank decides: the client was with the one that yields.
    becomes_sole_holder(cluster, 1);
    client_learns_of(cluster, 1);
    stays_sole_holder(cluster, 1, A_WHILE);
}

#[test]
fn behind_a_firewall_two_holders_find_each_other_by_arp() {
    two_holders_that_hear_nothing_find_each_other(&Cluster::builder(2).build());
}

#[test]
fn behind_a_firewall_two_holders_find_each_other_by_neighbour_discovery() {
    two_holders_that_hear_nothing_find_each_other(&Cluster::builder(2).ipv6().build());
}

#[test]
fn a_holder_whose_firewall_drops_everything_draws_no_client() {
    let cluster = Cluster::builder(3).priorities(&[200, 100, 100]).build();
    start_with_holder(&cluster, 0);
    let client = cluster.client_not_stuck_to(0);
    cluster.nodes[0].host.nft(
        "table inet sealed {
            chain input { type filter hook input priority 0; iifname != lo drop; }
            chain output { type filter hook output priority 0; oifname != lo drop; }
        }",
    );
    let successor = cluster.steady_holder_besides(&[0]);
    lab::holds_for(
        std::time::Duration::from_secs(6),
        "the successor serves",
        || cluster.holders_besides(&[0]) == [successor] && client.backend(cluster.service).is_ok(),
    );
}
