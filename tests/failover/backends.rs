//! The VIP moves for the sake of backends only when that restores service.

use std::time::Duration;

use kubeha_lb::model::Health;
use lab::{Apiserver, Behaviour, Cluster, eventually};

use super::support::*;

fn hands_over_when_its_connects_meet(verdict: &str) {
    let cluster = Cluster::start(3);
    let holder = cluster.holder();
    cluster.nodes[holder].host.nft(&format!(
        "table inet broken {{
           chain output {{ type filter hook output priority 0; tcp dport 6443 {verdict}; }}
         }}"
    ));
    let successor = cluster.successor(holder);
    becomes_sole_holder(&cluster, successor);
    assert!(
        vip_status(&cluster.nodes[holder])
            .reason
            .contains("backend")
    );
    serves(&cluster);
    stays_sole_holder(&cluster, successor, A_WHILE);
}

#[test]
fn a_holder_that_every_backend_refuses_hands_over() {
    hands_over_when_its_connects_meet("reject with tcp reset");
}

#[test]
fn a_holder_to_which_every_backend_is_silent_hands_over() {
    hands_over_when_its_connects_meet("drop");
}

fn nothing_moves(fail: impl Fn(&Apiserver), recover: impl Fn(&Apiserver)) {
    let cluster = Cluster::start(3);
    let (holder, before) = (cluster.holder(), transitions(&cluster));
    cluster.nodes.iter().for_each(|node| fail(node.apiserver()));
    eventually("no node finds a backend ready", || {
        let mut backends = cluster.nodes.iter().flat_map(|node| node.status().backends);
        backends.all(|backend| backend.health != Health::Ready)
    });
    // Longer than a holder without a backend is given when a peer has one.
    stays_sole_holder(&cluster, holder, Duration::from_secs(5));

    cluster
        .nodes
        .iter()
        .for_each(|node| recover(node.apiserver()));
    assert_eq!(cluster.settle(), holder);
    assert_eq!(transitions(&cluster), before);
}

#[test]
fn nothing_moves_when_every_backend_is_dead() {
    nothing_moves(Apiserver::kill, Apiserver::restart);
}

#[test]
fn nothing_moves_when_no_backend_is_ready() {
    nothing_moves(
        |server| server.set_ready(false),
        |server| server.set_ready(true),
    );
}

#[test]
fn nothing_moves_when_every_backend_is_frozen() {
    let behave = |behaviour| move |server: &Apiserver| server.set_behaviour(behaviour);
    nothing_moves(behave(Behaviour::Silent), behave(Behaviour::Serving));
}
