//! When new connections take the relay, and how a cluster changes between the paths.

use kubeha_lb::model::PathCause;
use lab::{Cluster, Watch, eventually, holds_for};

use super::support::*;
use crate::upgrade::releases;

#[test]
fn forwarding_changes_on_reload_and_cuts_nothing() {
    for yaml in ["port: 8443", "port: 6443", "listenAddress: 192.0.2.100"] {
        let cluster = Cluster::builder(3).yaml(yaml).start();
        assert!(!cluster.nodes.iter().any(has_rules));
        let clients = remote_clients(&cluster, 6);
        let open = || -> Vec<Watch> {
            clients
                .iter()
                .map(|client| client.watch(cluster.service).unwrap())
                .collect()
        };
        let traffic = lab::Traffic::among(clients.clone(), cluster.service);
        let mut relayed = open();

        configure_all(&cluster, "forwarding: direct");
        settle(&cluster);
        let mut direct = open();
        assert!(relayed.iter_mut().all(Watch::echoes));
        assert!(
            relayed
                .iter()
                .zip(&direct)
                .all(|(old, new)| old.backend == new.backend)
        );
        eventually("the new ones are direct", || {
            direct_connections(&cluster.nodes) >= 6
        });

        configure_all(&cluster, "forwarding: relay");
        wait_until_relaying(&cluster.nodes[cluster.holder()], PathCause::Configured);
        relayed.extend(open());
        assert!(relayed.iter_mut().chain(&mut direct).all(Watch::echoes));
        traffic.stop().assert_none_failed();

        // The rules stay for as long as any node has a direct connection, through a restart too.
        let backup = &cluster.nodes[(cluster.holder() + 1) % 3];
        backup.process().stop();
        backup.start();
        cluster.settle();
        holds_for(
            ms(if yaml == "port: 8443" { 4000 } else { 0 }),
            "the rules stay",
            || cluster.nodes.iter().all(has_rules),
        );
        move_vip(&cluster);
        assert!(direct.iter_mut().all(Watch::echoes));
        drop(direct);
        eventually("the rules go", || !cluster.nodes.iter().any(has_rules));
        assert!(cluster.client().backend(cluster.service).is_ok());
    }
}

#[test]
fn each_setting_that_needs_the_relay_is_named() {
    let cluster = start(direct(2));
    let outsider = cluster.lab.host("outsider", 60);
    let _apiserver = lab::Apiserver::start(&outsider);
    for (yaml, undo, cause, named) in [
        (
            "timeouts: {idle: 1h}",
            "timeouts: null",
            PathCause::Settings,
            "`timeouts.idle`",
        ),
        (
            "backends: [{address: 192.0.2.11, maxConnections: 9}]",
            "backends: null",
            PathCause::Settings,
            "`maxConnections`",
        ),
        (
            "backends: [{address: 192.0.2.11}, {name: far, address: 192.0.2.60}]",
            "backends: null",
            PathCause::BackendNotOnNode,
            "backend far",
        ),
    ] {
        configure_all(&cluster, yaml);
        for node in &cluster.nodes {
            let reason = wait_until_relaying(node, cause);
            assert!(reason.contains(named), "{reason}");
        }
        let mut watch = cluster.client().watch(cluster.service).unwrap();
        assert!(watch.echoes() && direct_connections(&cluster.nodes) == 0);
        configure_all(&cluster, undo);
        settle(&cluster);
    }
}

#[test]
fn the_relays_limit_does_not_apply_to_direct_connections() {
    let cluster = start(direct(2).yaml("maxConnections: 1\nmaxQueue: 0"));
    Crowd::gather(&cluster).assert_all_survive("the limit");
}

#[test]
fn a_cluster_relays_until_its_last_released_node_is_upgraded() {
    let cluster = direct(3).build();
    let old = &cluster.nodes[2];
    old.configure("forwarding: null");
    old.set_binary(&releases::binaries()[0]);
    cluster.nodes.iter().for_each(lab::Node::start);
    cluster.settle();
    let clients = remote_clients(&cluster, 6);
    for _ in 0..3 {
        move_vip(&cluster);
        assert_eq!(tally(&backends(&cluster, &clients)).len(), 3);
    }
    for node in &cluster.nodes[..2] {
        assert!(wait_until_relaying(node, PathCause::Peer).contains("cp3"));
    }

    old.process().stop();
    // Its apiserver still serves, and only the relay can reach it.
    eventually("the others know why", || {
        wait_until_relaying(&cluster.nodes[0], PathCause::Peer).contains("no rules")
    });
    old.configure("forwarding: direct");
    old.set_binary(&lab::binary());
    old.start();
    settle(&cluster);
    Crowd::gather(&cluster).assert_all_survive("the upgrade");
}
