//! Every way of choosing a backend, now that the kernel does the choosing.

use std::thread::sleep;

use lab::{Cluster, Node, eventually};

use super::support::*;
use crate::admin::tell;

fn weighted(weights: [u8; 3]) -> String {
    let backend = |index: usize| {
        format!(
            "{{name: cp{}, address: 192.0.2.{}, weight: {}}}",
            index + 1,
            index + 11,
            weights[index]
        )
    };
    format!("backends: [{}]", [0, 1, 2].map(backend).join(", "))
}

fn count(names: &[String], name: &str) -> usize {
    names.iter().filter(|one| *one == name).count()
}

/// A change of the pool reaches the rules within milliseconds.
fn operate(cluster: &Cluster, arguments: &[&str]) {
    cluster.nodes[cluster.holder()].cli(arguments).success();
    sleep(ms(500));
}

#[test]
fn weights_hold_exactly_for_new_clients_and_on_average_without_stickiness() {
    let cluster = start(direct(3).yaml(&weighted([3, 1, 0])));
    assert_eq!(
        tally(&backends(&cluster, &remote_clients(&cluster, 40))),
        [("cp1", 30), ("cp2", 10)]
    );
    configure_all(&cluster, "sticky: {enabled: false}");
    sleep(ms(500));
    let names = backends(&cluster, &vec![cluster.client(); 300]);
    // Six standard deviations.
    assert!(
        (180..=270).contains(&count(&names, "cp1")) && count(&names, "cp3") == 0,
        "{:?}",
        tally(&names)
    );
}

#[test]
fn stickiness_outlives_a_takeover_and_a_restart_of_every_node_at_once() {
    let cluster = start(direct(3));
    let mut clients = remote_clients(&cluster, 10);
    let mut before = backends(&cluster, &clients);
    // In another order, a forgotten client would get another backend.
    clients.reverse();
    before.reverse();
    eventually("every node has the table", || {
        cluster
            .nodes
            .iter()
            .all(|node| node.status().frontend.stick_entries == 10)
    });
    sleep(ms(300));
    let holder = move_vip(&cluster);
    assert_eq!(backends(&cluster, &clients), before);
    let listed = tell(&cluster.nodes[holder].socket(), "show table kubeha-lb\n");
    assert_eq!(listed.matches("key=192.0.2.1").count(), 10, "{listed}");

    cluster.nodes.iter().for_each(|node| node.process().kill());
    cluster.nodes.iter().for_each(Node::start);
    settle(&cluster);
    assert!(
        cluster
            .nodes
            .iter()
            .all(|node| node.status().frontend.stick_entries == 10)
    );
    assert_eq!(backends(&cluster, &clients), before);
}

#[test]
fn the_kernels_copy_of_the_stick_table_follows_its_size_and_its_expiry() {
    let cluster = start(direct(2).yaml("sticky: {size: 4, expire: 4s}"));
    let holder = &cluster.nodes[cluster.holder()];
    let in_kernel = || {
        let list = |node: u8| {
            holder.host.nft(&format!(
                "list set ip kubeha_lb_192_0_2_100_8443 sticky_192_0_2_{node}"
            ))
        };
        [11, 12].map(list).concat().matches("192.0.2.").count()
    };
    let clients = remote_clients(&cluster, 12);
    let mut watch = clients[0].watch(cluster.service).unwrap();
    backends(&cluster, &clients);
    eventually("the latest four are there", || in_kernel() == 4);
    eventually("only the connected client stays", || in_kernel() == 1);
    assert!(watch.echoes());
}

#[test]
fn a_backup_backend_serves_only_while_no_other_is_ready() {
    let yaml = "backends: [{name: cp1, address: 192.0.2.11}, {name: cp2, address: 192.0.2.12, backup: \
         true}]\nhealthCheck: {rise: 1, fall: 1}";
    let cluster = start(direct(2).yaml(yaml));
    let clients = remote_clients(&cluster, 4);
    for (is_ready, expected) in [(true, "cp1"), (false, "cp2"), (true, "cp1")] {
        cluster.nodes[0].apiserver().set_ready(is_ready);
        eventually(expected, || {
            tally(&backends(&cluster, &clients)) == [(expected, 4)]
        });
    }
    // A sick cluster stays reachable for repair.
    cluster
        .nodes
        .iter()
        .for_each(|node| node.apiserver().set_ready(false));
    eventually("none is ready", || {
        !cluster.status(0).backends.iter().any(|one| one.is_usable())
    });
    backends(&cluster, &clients);
}

#[test]
fn source_gives_the_same_backend_on_every_node_and_moves_only_a_lost_backends_clients() {
    let cluster = start(direct(3).yaml("balance: source\nsticky: {enabled: false}"));
    let clients = remote_clients(&cluster, 40);
    let before = backends(&cluster, &clients);
    assert_eq!(tally(&before).len(), 3);
    move_vip(&cluster);
    assert_eq!(backends(&cluster, &clients), before);
    operate(&cluster, &["drain", "cp2"]);
    for (old, new) in before.iter().zip(backends(&cluster, &clients)) {
        assert_eq!(*old == new, old != "cp2");
    }
}

#[test]
fn least_connections_fills_the_emptiest_backend_first() {
    let cluster = start(direct(3).yaml("balance: least-connections\nsticky: {enabled: false}"));
    let emptiest = cluster.nodes[(cluster.holder() + 1) % 3].name();
    operate(&cluster, &["drain", emptiest]);
    let open = |count| -> Vec<_> {
        (0..count)
            .map(|_| cluster.client().watch(cluster.service).unwrap())
            .collect()
    };
    let _first = open(40);
    operate(&cluster, &["undrain", emptiest]);
    sleep(ms(1500));
    let later = open(10);
    assert_eq!(
        tally(later.iter().map(|one| &one.backend)),
        [(emptiest, 10)]
    );
}

#[test]
fn a_recovered_backend_starts_slowly() {
    let cluster = start(direct(2).yaml("sticky: {enabled: false}\nslowStart: 10m"));
    operate(&cluster, &["drain", "cp2"]);
    operate(&cluster, &["undrain", "cp2"]);
    let share = || count(&backends(&cluster, &vec![cluster.client(); 100]), "cp2");
    assert!(share() < 20);
    configure_all(&cluster, "slowStart: 5s");
    eventually("it has its full share", || share() > 35);
}
