//! Operators' commands and counts, for connections that no daemon relays.

use std::io::{ErrorKind, Read, Write};
use std::thread;

use lab::{Cluster, eventually, wait_for};

use super::support::*;
use crate::admin::tell;

/// Each backend's connections, over all nodes.
fn counts(cluster: &Cluster) -> Vec<u64> {
    let statuses: Vec<_> = cluster.nodes.iter().map(lab::Node::status).collect();
    let sum = |index: usize| {
        statuses
            .iter()
            .map(|status| status.backends[index].connections)
            .sum()
    };
    (0..cluster.nodes.len()).map(sum).collect()
}

#[test]
fn drain_waits_for_the_connections_on_every_node() {
    let cluster = start(direct(3).yaml("timeouts: {drain: 1s}"));
    let mut crowd = Crowd::gather(&cluster);
    let holder = cluster.holder();
    let drained = (holder + 1) % 3;
    let name = cluster.nodes[drained].name();
    cluster.nodes[holder]
        .cli(&["drain", name, "--wait"])
        .success();
    assert_eq!(counts(&cluster)[drained], 0);
    crowd.expect_resets(|one| one.watch.backend == name);
    crowd.assert_all_survive("the drain");
}

#[test]
fn shutdown_sessions_resets_one_backends_clients() {
    let cluster = start(direct(3));
    let mut crowd = Crowd::gather(&cluster);
    tell(
        &cluster.nodes[0].socket(),
        "shutdown sessions server kubeha-lb/cp2\n",
    );
    crowd.expect_resets(|one| one.watch.backend == "cp2");
    crowd.assert_all_survive("the command");
}

#[test]
fn rebalance_moves_clients_to_the_empty_backend() {
    let cluster = start(direct(3));
    let node = &cluster.nodes[cluster.holder()];
    let empty = cluster.nodes[(cluster.holder() + 1) % 3].name();
    node.cli(&["drain", empty]).success();
    thread::sleep(ms(500));
    let clients = remote_clients(&cluster, 30);
    let mut watches: Vec<_> = clients
        .iter()
        .map(|client| client.watch(cluster.service).unwrap())
        .collect();
    node.cli(&["undrain", empty]).success();
    // Until every node has the others' counts.
    thread::sleep(ms(1500));
    assert!(node.cli(&["rebalance"]).success().contains("closing 10 "));
    let mut moved = 0;
    eventually("they are even", || {
        for (watch, client) in watches.iter_mut().zip(&clients) {
            if !watch.is_open() {
                (*watch, moved) = (client.watch(cluster.service).unwrap(), moved + 1);
            }
        }
        counts(&cluster) == [10, 10, 10]
    });
    assert_eq!(moved, 10);
}

#[test]
fn connections_and_bytes_are_counted_and_logged_and_counted_again_after_a_restart() {
    let cluster = start(direct(2).yaml("log: {access: true, format: json}"));
    let mut watch = cluster.client().watch(cluster.service).unwrap();
    let index = cluster.index_of(&watch.backend);
    let owner = &cluster.nodes[index];
    watch.echo(&"x".repeat(1_000_000)).unwrap();
    let near_a_million = |bytes: u64| (1_000_000..1_100_000).contains(&bytes);
    eventually("an open connection's bytes are counted", || {
        let backend = owner.status().backends.remove(index);
        near_a_million(backend.bytes_to_backend) && near_a_million(backend.bytes_from_backend)
    });
    let frontend = owner.status().frontend;
    assert_eq!((frontend.connections, frontend.connections_total), (1, 1));

    owner.process().kill();
    owner.start();
    settle(&cluster);
    assert_eq!(owner.status().backends[index].connections, 1);
    let client = watch.tcp().local_addr().unwrap().to_string();
    watch.tcp().shutdown(std::net::Shutdown::Write).unwrap();
    assert_eq!(
        watch.wait_closed(lab::PATIENCE),
        Some(ErrorKind::UnexpectedEof)
    );
    let line = wait_for("the access log has it", || {
        owner
            .log()
            .lines()
            .find(|line| line.contains(&client))
            .map(str::to_owned)
    });
    let line: serde_json::Value = serde_json::from_str(&line).unwrap();
    assert_eq!(
        (line["backend"].as_str(), line["ended"].as_str()),
        (Some(owner.name()), Some("client-closed"))
    );
    assert!(
        near_a_million(line["bytesFromBackend"].as_u64().unwrap()),
        "{line}"
    );
    assert_eq!(counts(&cluster), [0, 0]);
}

#[test]
fn every_kind_of_close_is_counted() {
    let cluster = start(direct(2));
    for client in [cluster.client(), cluster.nodes[0].host.client()] {
        for _ in 0..20 {
            client.backend(cluster.service).unwrap();
            // The server closes first.
            let mut tcp = client.tcp(cluster.service).unwrap();
            tcp.write_all(b"not TLS").unwrap();
            tcp.read_to_end(&mut Vec::new()).unwrap();
            let watch = client.watch(cluster.service).unwrap();
            socket2::SockRef::from(watch.tcp())
                .set_linger(Some(ms(0)))
                .unwrap();
        }
    }
    let all = || cluster.nodes.iter().flat_map(|node| node.status().backends);
    eventually("all have opened", || {
        all().map(|one| one.connections_total).sum::<u64>() >= 120
    });
    eventually("all have closed", || counts(&cluster) == [0, 0]);
    let totals = all().map(|one| one.connections_total);
    // The witness is not counted, and neither are checks.
    assert_eq!(totals.sum::<u64>(), 120);
}

#[test]
fn a_backend_that_a_reload_removes_drains_and_a_new_node_joins() {
    let cluster = start(direct(3).yaml("timeouts: {drain: 1s}"));
    let mut crowd = Crowd::gather(&cluster);
    configure_all(
        &cluster,
        "backends: [{name: cp1, address: 192.0.2.11}, {name: cp3, address: 192.0.2.13}]",
    );
    crowd.expect_resets(|one| one.watch.backend == "cp2");

    // Its rules will never hear of the new node.
    let absent = if cluster.holder() == 0 { 2 } else { 0 };
    cluster.nodes[absent].process().stop();
    let added = lab::Node::new(cluster.lab.host("cp4", 14), cluster.nodes[0].config(), true);
    let nodes = (1..=4)
        .map(|n| format!("{{name: cp{n}, address: 192.0.2.1{n}}}"))
        .collect::<Vec<_>>()
        .join(", ");
    let yaml = format!("nodes: [{nodes}]\nbackends: null");
    added.configure(&yaml);
    added.start();
    // It forwards directly while the others know it only from the peer channel.
    wait_until_direct(&added);
    let holder = &cluster.nodes[cluster.holder()];
    eventually("it takes over", || {
        holder.cli(&["step-down", "--to", "cp4"]).succeeded()
    });
    thread::sleep(ms(2000));
    crowd.assert_all_survive("a move to an unlisted node");
    cluster.nodes[absent].start();
    configure_all(&cluster, &yaml);
    crowd.assert_all_survive("the reload");
}

#[test]
fn a_node_that_has_left_the_list_and_stopped_goes_on_serving_its_connections() {
    let cluster = start(
        direct(3)
            .priorities(&[150, 100, 50])
            .yaml("vrrp: {preempt: true}\ntimeouts: {drain: 10m}"),
    );
    let mut crowd = Crowd::gather(&cluster);
    for node in &cluster.nodes[..2] {
        node.configure(
            "nodes: [{name: cp1, address: 192.0.2.11, priority: 150}, {name: cp2, address: \
             192.0.2.12}]",
        );
        node.process().wait_for_output("reloaded the config");
    }
    cluster.nodes[2].process().stop();
    lab::holds_for(ms(3000), "each echoes", || {
        crowd.members.iter_mut().all(|one| one.watch.echoes())
    });
}
