//! Changes to `nodes` and `secret`, rolled out one node at a time.

use std::time::Duration;

use kubeha_lb::model::Channel;
use lab::{Cluster, INTERFACE, Node, Traffic, Watch, eventually};
use serde_json::{Value, json};

use super::support::*;

/// Longer than a takeover, had a half-finished rollout caused one.
const BETWEEN_NODES: Duration = Duration::from_millis(700);
/// The lowest rank, so that any other node that claimed would win.
const HOLDER: usize = 0;

/// A cluster whose only backend is the holder's, so that nothing excuses a lost connection.
struct Rollout {
    watch: Watch,
    traffic: Traffic,
    cluster: Cluster,
}

impl Rollout {
    fn start() -> Self {
        let cluster = Cluster::builder(3)
            .yaml("backends: [{name: cp1, address: 192.0.2.11}]")
            .build();
        start_with_holder(&cluster, HOLDER);
        Self {
            watch: cluster.client().watch(cluster.service).unwrap(),
            traffic: cluster.traffic(),
            cluster,
        }
    }

    #[track_caller]
    fn pause(&self) {
        stays_sole_holder(&self.cluster, HOLDER, BETWEEN_NODES);
    }

    #[track_caller]
    fn apply(&self, node: usize, change: &Value) {
        let node = &self.cluster.nodes[node];
        let before = node.status().reload.reloads;
        node.merge_config(change.clone());
        eventually("the node reloads", || {
            assert_eq!(self.cluster.holders(), [HOLDER]);
            let reload = node.status().reload;
            assert_eq!((reload.error, reload.needs_restart), (None, vec![]));
            reload.reloads > before
        });
        self.pause();
    }

    /// Checks that the holder never changed, and that it can still hand over to `heir`.
    #[track_caller]
    fn finish(mut self, heir: usize) {
        assert_eq!(self.cluster.settle(), HOLDER);
        assert_eq!(transitions(&self.cluster).iter().sum::<u64>(), 1);
        assert!(self.watch.echoes());
        self.traffic.stop().assert_none_failed();
        let heir_name = self.cluster.nodes[heir].name();
        self.cluster.nodes[HOLDER]
            .cli(&["step-down", "--to", heir_name])
            .success();
        assert_eq!(self.cluster.settle(), heir);
    }
}

fn nodes(members: &[(&str, u8)]) -> Value {
    let entry =
        |(name, number): &(&str, u8)| json!({"name": name, "address": format!("192.0.2.{number}")});
    json!({"nodes": members.iter().map(entry).collect::<Vec<_>>()})
}

#[test]
fn a_node_is_added_before_the_others_know_of_it() {
    let mut rollout = Rollout::start();
    let four = nodes(&[("cp1", 11), ("cp2", 12), ("cp3", 13), ("cp4", 14)]);
    let cluster = &mut rollout.cluster;
    let new = Node::new(
        cluster.lab.host("cp4", 14),
        cluster.nodes[0].config(),
        false,
    );
    new.merge_config(four.clone());
    new.start();
    new.status();
    cluster.nodes.push(new);
    rollout.pause();

    for node in [2, 1, HOLDER] {
        rollout.apply(node, &four);
    }
    rollout.finish(3);
}

#[test]
fn a_node_is_removed_while_it_still_runs() {
    let mut rollout = Rollout::start();
    for node in [HOLDER, 1] {
        rollout.apply(node, &nodes(&[("cp1", 11), ("cp2", 12)]));
    }
    let removed = rollout.cluster.nodes.remove(2);
    assert_eq!(vip_status(&removed).transitions, 0);
    assert!(removed.process().stop().success());
    rollout.pause();
    rollout.finish(1);
}

#[test]
fn a_node_gets_a_new_address() {
    let rollout = Rollout::start();
    let moved = nodes(&[("cp1", 11), ("cp2", 12), ("cp3", 23)]);
    let node = &rollout.cluster.nodes[2];
    assert!(node.process().stop().success());
    node.host.ip(&format!(
        "address delete 192.0.2.13/24 dev {INTERFACE}\naddress add 192.0.2.23/24 dev {INTERFACE}"
    ));
    node.merge_config(moved.clone());
    node.start();
    node.status();
    rollout.pause();

    for node in [1, HOLDER] {
        rollout.apply(node, &moved);
    }
    rollout.finish(2);
}

#[test]
fn the_secret_is_rotated_with_every_channel_up() {
    let rollout = Rollout::start();
    let (old, new) = (
        &rollout.cluster.nodes[0].config()["secret"],
        "the-next-secret-0123456789",
    );
    for secret in [json!([old, new]), json!([new, old]), json!(new)] {
        for node in 0..3 {
            rollout.apply(node, &json!({"secret": secret}));
            for peer in rollout
                .cluster
                .nodes
                .iter()
                .flat_map(|node| node.status().peers)
            {
                assert_eq!(
                    (peer.channel, peer.auth_failures),
                    (Channel::Up, 0),
                    "{peer:?}"
                );
            }
        }
    }
    // A fresh handshake shows that the new secret is the one in use.
    let restarted = &rollout.cluster.nodes[2];
    assert!(restarted.process().stop().success());
    restarted.start();
    rollout.finish(2);
}
