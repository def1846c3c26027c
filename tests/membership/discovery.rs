//! How the nodes find each other.

use std::time::Instant;

use kubeha_lb::model::AlarmKind;
use kubeha_lb::stored::StateDirectory;
use lab::{Cluster, Node, eventually, wait_for};

use super::support::*;
use crate::failover::support::{
    alarm, becomes_sole_holder, serves, stays_sole_holder, transitions, wait_for_alarm,
};

#[test]
fn three_that_start_at_once_become_one_cluster() {
    let cluster = build(Cluster::builder(3));
    // The kubelet lowers the case too.
    set_host_name(&cluster.nodes[2], "CP3");
    let started = Instant::now();
    cluster.nodes.iter().for_each(Node::start);
    let holder = all_meet(&cluster);
    println!("they had met and agreed after {:.2?}", started.elapsed());

    stays_sole_holder(&cluster, holder, A_MOMENT);
    cluster.nodes.iter().for_each(becomes_healthy);
    let clients = cluster.client_host.add_client_addresses(3).into_iter();
    let backend = |source| {
        cluster
            .client()
            .with_source(source)
            .backend(cluster.service)
    };
    let mut served_by: Vec<String> = clients.map(|it| backend(it).unwrap()).collect();
    served_by.sort();
    assert_eq!(served_by, ["cp1", "cp2", "cp3"]);
}

#[test]
fn without_multicast_a_node_joins_through_the_vip_and_later_takes_over() {
    let cluster = build(Cluster::builder(3));
    drop_on_switch(&cluster, MULTICAST);
    cluster.nodes[0].start();
    becomes_sole_holder(&cluster, 0);
    serves(&cluster);
    cluster.nodes[1..].iter().for_each(Node::start);
    assert_eq!(all_meet(&cluster), 0);
    assert_eq!(transitions(&cluster), [1, 0, 0]);
    for backup in &cluster.nodes[1..] {
        eventually("advertisements arrive by unicast", || {
            backup.status().vip.unwrap().adverts_received > 0
        });
        assert_eq!(alarm(backup, AlarmKind::AdvertsBlocked), None);
    }

    cluster.nodes[0].host.cut();
    cluster.steady_holder_besides(&[0]);
    serves(&cluster);
}

/// Each side has settled on a holder of its own before they are joined.
fn groups_meet(cluster: &Cluster, first_of_second_group: usize) {
    let (one, other) = cluster.nodes.split_at(first_of_second_group);
    let hosts: Vec<_> = other.iter().map(|node| &node.host).collect();
    cluster.lab.partition(&hosts);
    cluster.nodes.iter().for_each(Node::start);
    for group in [one, other] {
        meet(&group.iter().collect::<Vec<_>>());
    }
    eventually(
        "each group has a holder",
        || matches!(cluster.holders()[..], [a, b] if a < one.len() && b >= one.len()),
    );

    cluster.lab.heal();
    let healed = Instant::now();
    cluster.holder();
    println!("one holder was left after {:.2?}", healed.elapsed());
    all_meet(cluster);
    serves(cluster);
}

#[test]
fn two_groups_that_meet_become_one() {
    groups_meet(&build(Cluster::builder(4)), 2);
}

/// Neither can dial the VIP, since each has it.
#[test]
fn two_lone_holders_meet_without_multicast() {
    let cluster = build(Cluster::builder(2));
    drop_on_switch(&cluster, MULTICAST);
    groups_meet(&cluster, 1);
}

#[test]
fn two_lone_holders_meet_over_ipv6_when_no_multicast_advertisement_passes() {
    let cluster = build(Cluster::builder(2).ipv6());
    drop_on_switch(&cluster, "ip6 daddr ff02::12");
    groups_meet(&cluster, 1);
}

#[test]
fn a_closed_peer_port_is_named_and_makes_no_second_holder() {
    let cluster = build(Cluster::builder(2));
    let [holder, late] = &cluster.nodes[..] else {
        unreachable!()
    };
    holder.host.drop_incoming("tcp dport 8405");
    holder.start();
    becomes_sole_holder(&cluster, 0);
    late.start();
    let message = wait_for_alarm(late, AlarmKind::JoinFailed);
    assert!(message.contains(":8405 does not answer"), "{message}");
    assert_eq!(transitions(&cluster), [1, 0]);

    holder.host.open_firewall();
    assert_eq!(all_meet(&cluster), 0);
    becomes_healthy(late);
}

#[test]
fn a_cluster_changes_from_a_list_to_auto_one_node_at_a_time() {
    let cluster = Cluster::start(2);
    for node in &cluster.nodes {
        node.configure("nodes: auto");
        let message = wait_for_alarm(node, AlarmKind::RestartNeeded);
        assert!(message.contains("`nodes`"), "{message}");
        node.process().stop();
        set_host_name(node, node.name());
        node.start();
        all_meet(&cluster);
    }
    cluster.nodes.iter().for_each(becomes_healthy);
}

#[test]
fn a_reload_keeps_the_members_and_gives_them_a_new_port() {
    let mut cluster = start(Cluster::builder(1));
    cluster.nodes[0].configure("extraPorts: [{name: supervisor, port: 9345}]");
    let has_backends = |node: &Node, expected: &[&str]| {
        eventually("the port has the members as backends", || {
            let backends = node
                .status()
                .ports
                .into_iter()
                .flat_map(|port| port.backends);
            backends.map(|it| it.address).eq(expected.iter().copied())
        });
    };
    has_backends(&cluster.nodes[0], &["192.0.2.11:9345"]);

    let joiner = new_host(&cluster, "cp2", 12);
    joiner.start();
    cluster.nodes.push(joiner);
    all_meet(&cluster);
    let first = &cluster.nodes[0];
    has_backends(first, &["192.0.2.11:9345", "192.0.2.12:9345"]);

    first.configure("retries: 5");
    let message = wait_for_alarm(&cluster.nodes[1], AlarmKind::ConfigDiffers);
    assert!(message.contains("other values for `retries`;"), "{message}");
    have_members(&[first], &["cp1", "cp2"]);
    // What is kept for the next start must be the file, or it would freeze today's members.
    let state = StateDirectory::of(&first.host.state_directory(), &first.config_path());
    let kept = wait_for("the config is kept", || {
        state.last_good().filter(|it| it.config.retries == 5)
    });
    assert!(kept.config.nodes.is_auto() && kept.config.backends.is_empty());
}
