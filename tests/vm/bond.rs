//! The VIP on a bond, whose cables fail one at a time and then together.

use kubeha_lb::model::{AlarmKind, Role};
use lab::{Cluster, ClusterBuilder, Watch};

use super::support::*;
use super::wiring::{BOND, Bond, move_addresses};
use crate::direct::support::{direct, remote_clients};
use crate::failover::support::*;

fn bonded(builder: ClusterBuilder, options: &str) -> (Cluster, Vec<Bond>) {
    let cluster = builder.build();
    let bond = |node: &lab::Node| {
        let bond = Bond::new(&node.host, options);
        move_addresses(&node.host, BOND);
        bond
    };
    let bonds = cluster.nodes.iter().map(bond).collect();
    (start_on(cluster, BOND), bonds)
}

/// Pulls a cable of the holder and one of a backup, and leaves them out.
fn lost_cables_move_and_cut_nothing(cluster: &Cluster, bonds: &[Bond]) {
    let (holder, before) = (cluster.holder(), transitions(cluster));
    let open = |client: &lab::Client| client.watch(cluster.service).unwrap();
    let mut watches: Vec<Watch> = remote_clients(cluster, 6).iter().map(open).collect();
    for node in [holder, (holder + 1) % 3] {
        // A bond with one active cable starts with this one.
        bonds[node].set_carrier(0, false);
        stays_sole_holder(cluster, holder, A_WHILE);
        for watch in &mut watches {
            let outcome = watch.echo("ping");
            let backend = &watch.backend;
            assert!(
                outcome.is_ok(),
                "without a cable of node {node}, a watch to {backend}: {outcome:?}"
            );
        }
    }
    all_become_healthy(cluster);
    assert_eq!(transitions(cluster), before);
}

fn survives_cables_and_failovers(
    options: &str,
    builders: impl IntoIterator<Item = ClusterBuilder>,
) {
    for builder in builders {
        let (cluster, bonds) = bonded(builder, options);
        lost_cables_move_and_cut_nothing(&cluster, &bonds);
        fails_over(&cluster);
    }
}

fn each_path() -> [ClusterBuilder; 2] {
    [Cluster::builder(3), direct(3)]
}

#[test]
#[ignore = "needs scripts/test-vm"]
fn active_backup() {
    survives_cables_and_failovers("mode active-backup", each_path_and_family());
}

#[test]
#[ignore = "needs scripts/test-vm"]
fn active_backup_whose_mac_changes_with_the_cable() {
    let options = "mode active-backup fail_over_mac active";
    survives_cables_and_failovers(options, each_path());
}

#[test]
#[ignore = "needs scripts/test-vm"]
fn lacp() {
    let options = "mode 802.3ad lacp_rate fast xmit_hash_policy layer3+4";
    survives_cables_and_failovers(options, each_path());
}

#[test]
#[ignore = "needs scripts/test-vm"]
fn adaptive_load_balancing_which_gives_each_cable_a_mac() {
    for builder in each_path() {
        let (cluster, _bonds) = bonded(builder, "mode balance-alb");
        stays_served(&cluster, &cluster.client(), A_WHILE);
        fails_over(&cluster);
    }
}

#[test]
#[ignore = "needs scripts/test-vm"]
fn a_holder_that_loses_both_cables_lets_go_and_returns_as_a_backup() {
    for builder in each_path() {
        let (cluster, bonds) = bonded(builder, "mode active-backup");
        let holder = cluster.holder();
        let node = &cluster.nodes[holder];
        bonds[holder].set_carrier(0, false);
        bonds[holder].set_carrier(1, false);
        let successor = cluster.successor(holder);
        assert!(wait_for_alarm(node, AlarmKind::LinkDown).contains(BOND));
        becomes_sole_holder(&cluster, successor);
        serves(&cluster);

        bonds[holder].set_carrier(1, true);
        wait_for_role(node, Role::Backup);
        all_become_healthy(&cluster);
        assert_eq!(cluster.holders(), [successor]);
    }
}
