//! Who stays a member, and who is forgotten.

use std::time::{Duration, Instant};

use kubeha_lb::model::{AdminState, Channel};
use kubeha_lb::peers::membership::EXPIRY;
use lab::{Cluster, Node, eventually, eventually_within, holds_for};

use super::support::*;
use crate::failover::support::serves;

#[test]
fn a_restart_of_all_needs_no_search_and_keeps_drains() {
    let cluster = start(Cluster::builder(3));
    let [cp1, cp2, cp3] = &cluster.nodes[..] else {
        unreachable!()
    };
    cp1.cli(&["drain", "cp3"]).success();
    eventually("every node has stored the members", || {
        cluster.nodes.iter().all(|node| stored_members(node) == 3)
    });
    cluster.nodes.iter().for_each(|node| node.process().kill());

    // The first one back balances to apiservers whose daemons it has yet to hear from.
    cp1.start();
    assert_eq!(backends(cp1), ["cp1", "cp2", "cp3"]);
    cp1.apiserver().kill();
    eventually("cp2's apiserver answers on the VIP", || {
        cluster
            .client()
            .backend(cluster.service)
            .is_ok_and(|name| name == "cp2")
    });
    cp1.apiserver().restart();

    [cp2, cp3].into_iter().for_each(Node::start);
    meet(&[cp1, cp2, cp3]);
    for node in &cluster.nodes {
        assert_eq!(node.status().backends[2].admin_state, AdminState::Drain);
    }
    cluster.holder();
    serves(&cluster);
}

#[test]
fn a_stopped_node_stays_until_it_is_forgotten_and_may_return() {
    let cluster = start(Cluster::builder(3));
    let [cp1, cp2, cp3] = &cluster.nodes[..] else {
        unreachable!()
    };
    for (name, complaint) in [
        ("cp3", "is running on cp3"),
        ("cp1", "is running on cp1"),
        ("cp9", "the members are cp1, cp2, cp3"),
    ] {
        let refused = cp1.cli(&["forget", name]);
        assert_eq!(refused.code, Some(1));
        assert!(refused.stderr.contains(complaint), "{}", refused.stderr);
    }

    eventually("cp2 has stored the members", || stored_members(cp2) == 3);
    cp3.process().stop();
    cp2.process().stop();
    eventually("cp1 says how to be rid of cp3", || {
        let cp3 = cp1.status().peers.remove(1);
        cp3.channel == Channel::Down && cp3.reason.unwrap().contains("kubeha-lb forget cp3")
    });
    have_members(&[cp1], &["cp1", "cp2", "cp3"]);
    let done = cp1.cli(&["forget", "cp3"]).success();
    assert!(done.contains("forgot cp3 on every node but cp2"), "{done}");

    // cp2 has missed that, and cp3's apiserver still answers.
    cp2.start();
    have_members(&[cp1, cp2], &["cp1", "cp2"]);
    becomes_healthy(cp2);
    cp2.cli(&["forget", "cp3"]).success();

    cp3.start();
    all_meet(&cluster);
}

#[test]
fn a_cluster_with_a_list_has_nothing_to_forget() {
    let cluster = Cluster::start(1);
    let refused = cluster.nodes[0].cli(&["forget", "cp2"]);
    assert_eq!(refused.code, Some(1));
    assert!(
        refused.stderr.contains("remove cp2 from `nodes`"),
        "{}",
        refused.stderr
    );
}

#[test]
#[ignore = "it takes over ten minutes"]
fn a_member_expires_once_its_daemon_and_its_apiserver_are_both_gone() {
    let cluster = start(Cluster::builder(4));
    let [cp1, upgrading, reset, off] = &cluster.nodes[..] else {
        unreachable!()
    };
    for node in [upgrading, reset, off] {
        node.process().stop();
    }
    reset.apiserver().kill();
    off.host.cut();
    let (gone, margin) = (Instant::now(), Duration::from_secs(30));
    let count = || {
        std::thread::sleep(Duration::from_secs(1));
        members(cp1).len()
    };
    holds_for(EXPIRY - margin, "all are members", || count() == 4);
    eventually_within(margin * 2, "two are forgotten", || count() == 2);
    println!("they were forgotten after {:.0?}", gone.elapsed());
    holds_for(margin, "the other stays", || count() == 2);
    have_members(&[cp1], &["cp1", "cp2"]);
}
