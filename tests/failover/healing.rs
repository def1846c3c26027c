//! The end of a partition or a freeze.

use std::time::Duration;

use kubeha_lb::model::Role;
use lab::{Cluster, Signal, VIP, eventually, eventually_within};

use super::support::*;

/// Shorter than a lease, so it takes the nodes themselves to meet it.
const SETTLING_LIMIT: Duration = Duration::from_millis(2500);

/// Parts `holder` from the other nodes, and leaves the client on the side that will lose.
fn partition_heals(cluster: &Cluster, holder: usize) {
    start_with_holder(cluster, holder);
    let (old, winner) = (&cluster.nodes[holder].host, cluster.nodes.len() - 1);
    if holder == winner {
        cluster.lab.partition(&[old]);
    } else {
        cluster.lab.partition(&[old, &cluster.client_host]);
    }
    cluster.successor(holder);
    assert!(
        cluster.holders().contains(&holder),
        "each side has a holder"
    );
    serves(cluster);
    let mut watch = idle_watch(cluster, &cluster.client());

    cluster.lab.heal();
    eventually_within(
        SETTLING_LIMIT,
        "one holder remains, and the client knows it",
        || {
            let cached = cluster.client_host.neighbour(cluster.service.ip());
            matches!(cluster.holders()[..], [one] if cached == Some(cluster.nodes[one].host.mac()))
        },
    );
    stays_sole_holder(cluster, cluster.holder(), A_WHILE);
    assert!(
        !watch.is_open() || watch.echoes(),
        "the watch was left hanging"
    );
    serves(cluster);
}

#[test]
fn a_partition_heals_in_favour_of_the_new_holder() {
    partition_heals(&Cluster::builder(3).build(), 0);
}

#[test]
fn a_partition_heals_in_favour_of_the_old_holder() {
    partition_heals(&Cluster::builder(3).build(), 2);
}

#[test]
fn a_partition_heals_on_ipv6() {
    partition_heals(&Cluster::builder(3).ipv6().build(), 0);
}

#[test]
fn a_node_that_was_cut_off_does_not_take_the_vip_when_it_returns() {
    let cluster = Cluster::builder(3).priorities(&[100, 100, 200]).build();
    start_with_holder(&cluster, 0);
    serves(&cluster);
    let mut watch = idle_watch(&cluster, &cluster.client_not_stuck_to(2));
    cluster.nodes[2].host.cut();
    eventually("it holds the VIP alone on its side", || {
        let has_no_peer = cluster
            .status(2)
            .peers
            .iter()
            .all(|peer| peer.view.is_none());
        has_no_peer && cluster.holders() == [0, 2]
    });

    cluster.nodes[2].host.restore();
    assert_eq!(cluster.holder(), 0);
    stays_sole_holder(&cluster, 0, A_WHILE);
    assert!(watch.echoes());
}

/// cp1 outranks its successor, so plain VRRP would give it the VIP back.
fn frozen_holder() -> (Cluster, usize) {
    let cluster = Cluster::builder(3).priorities(&[200, 100, 100]).build();
    start_with_holder(&cluster, 0);
    serves(&cluster);
    cluster.nodes[0].process().signal(Signal::STOP);
    let successor = cluster.successor(0);
    (cluster, successor)
}

#[test]
fn a_holder_that_thaws_within_its_lease_gives_way() {
    let (cluster, successor) = frozen_holder();
    cluster.nodes[0].process().signal(Signal::CONT);
    eventually_within(SETTLING_LIMIT, "one holder remains", || {
        cluster.holders() == [successor]
    });
    client_learns_of(&cluster, successor);
    stays_sole_holder(&cluster, successor, A_WHILE);
}

#[test]
fn a_holder_that_thaws_after_its_lease_does_not_add_the_vip_again() {
    let (cluster, successor) = frozen_holder();
    let thawed = &cluster.nodes[0];
    let changes = thawed.host.spawn("ip", &["monitor", "address"]);
    changes.wait_for_output("Deleted");
    becomes_sole_holder(&cluster, successor);

    thawed.process().signal(Signal::CONT);
    wait_for_role(thawed, Role::Backup);
    stays_sole_holder(&cluster, successor, A_WHILE);
    client_learns_of(&cluster, successor);
    let output = changes.output();
    let (_, since_expiry) = output.split_once("Deleted").unwrap();
    assert_eq!(
        since_expiry.matches(&VIP.to_string()).count(),
        1,
        "{output}"
    );
}

#[test]
fn a_backup_that_thaws_claims_nothing() {
    let cluster = Cluster::builder(2).priorities(&[100, 200]).build();
    start_with_holder(&cluster, 0);
    let backup = &cluster.nodes[1];
    backup.process().signal(Signal::STOP);
    stays_sole_holder(&cluster, 0, A_WHILE);
    backup.process().signal(Signal::CONT);

    let heard = vip_status(backup).adverts_received;
    eventually("it hears the holder", || {
        vip_status(backup).adverts_received > heard + 10
    });
    assert_eq!(transitions(&cluster), [1, 0]);
}
