//! What a successor inherits: each client's backend, and the connections to reset.

use std::time::Duration;

use lab::{Client, Cluster, Host, Watch};

use super::support::*;

#[test]
fn every_client_keeps_its_backend() {
    let cluster = Cluster::builder(3)
        .yaml("backends: [{name: cp1, address: 192.0.2.11}, {name: cp2, address: 192.0.2.12}]")
        .build();
    start_with_holder(&cluster, 2);
    let sources = cluster.client_host.add_client_addresses(12).into_iter();
    let clients: Vec<Client> = sources
        .map(|source| cluster.client().with_source(source))
        .collect();
    let backend = |client: &Client| client.backend(cluster.service).unwrap();
    let before: Vec<String> = clients.iter().map(backend).collect();
    assert_ne!(before[0], before[1]);
    let mut watch = idle_watch(&cluster, &clients[0]);

    cluster.nodes[2].host.cut();
    is_reset(&mut watch);
    // In an order in which round-robin alone could not give the same answers.
    for index in (0..12).step_by(2).chain((1..12).step_by(2)) {
        assert_eq!(backend(&clients[index]), before[index], "client {index}");
    }
}

/// A pod behind the client host, which masquerades it and drops what conntrack calls invalid, as
/// kube-proxy's rules do.
fn pod_behind(node: &Host) -> Host {
    let pod = host_behind(node, "pod", 60);
    node.nft(
        "table ip kube {
           chain nat { type nat hook postrouting priority 100; ip saddr 198.51.100.2 masquerade fully-random; }
           chain forward { type filter hook forward priority 0; ct state invalid drop; }
           chain input { type filter hook input priority 0; ct state invalid drop; }
         }",
    );
    pod
}

fn resets_idle_clients_behind_nat_and_conntrack(cluster: &Cluster) {
    let pod = pod_behind(&cluster.client_host);
    let clients = [pod.client(), cluster.client()];
    let open = |index: usize| clients[index % 2].watch(cluster.service).unwrap();
    let mut watches: Vec<Watch> = (0..40).map(open).collect();
    watches.push(idle_watch(cluster, &clients[0]));

    cluster.nodes[cluster.holder()].host.cut();
    watches.iter_mut().for_each(is_reset);
    clients[0].backend(cluster.service).unwrap();
}

#[test]
fn idle_clients_are_reset_behind_nat_and_conntrack() {
    resets_idle_clients_behind_nat_and_conntrack(&Cluster::start(3));
}

#[test]
fn idle_clients_are_reset_with_the_vip_on_port_6443() {
    resets_idle_clients_behind_nat_and_conntrack(&Cluster::builder(3).yaml("port: 6443").start());
}

#[test]
fn idle_clients_on_the_backups_are_reset_and_so_is_one_on_the_successor() {
    let cluster = Cluster::start(3);
    let holder = cluster.holder();
    let watch = |node: &lab::Node| idle_watch(&cluster, &node.host.client());
    let mut watches: Vec<Watch> = others(&cluster, holder).map(watch).collect();

    cluster.nodes[holder].host.cut();
    watches.iter_mut().for_each(is_reset);
}

#[test]
fn a_departing_holder_resets_the_clients_on_its_own_host() {
    let cluster = Cluster::start(3);
    let holder = &cluster.nodes[cluster.holder()];
    let mut watch = idle_watch(&cluster, &holder.host.client());

    holder.cli(&["step-down"]).success();
    is_reset(&mut watch);
    holder.host.client().backend(cluster.service).unwrap();
}

#[test]
fn connections_made_after_a_takeover_are_left_alone() {
    let cluster = Cluster::start(3);
    let holder = cluster.holder();
    let client = cluster.client_not_stuck_to(holder);
    let mut old = idle_watch(&cluster, &client);
    cluster.nodes[holder].host.cut();
    is_reset(&mut old);

    // The resets are repeated for 2.2 s.
    let mut new = client.watch(cluster.service).unwrap();
    assert_eq!(new.wait_closed(Duration::from_secs(3)), None);
    assert!(new.echoes());
}
