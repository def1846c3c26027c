//! Real daemons, with the VIP on the apiservers' own port.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Duration;

use lab::{Client, Cluster, ClusterBuilder, Node, PATIENCE, eventually};

use super::interception::{FIREWALL, PORT, pod_behind};

fn cluster(size: u8) -> ClusterBuilder {
    Cluster::builder(size).yaml("port: 6443")
}

fn has_table(node: &Node) -> bool {
    node.host.nft("list tables").contains("kubeha_lb")
}

#[test]
fn every_client_is_balanced_and_each_apiserver_keeps_its_own_address() {
    for builder in [cluster(3), cluster(3).ipv6()] {
        let cluster = builder.yaml("sticky: {enabled: false}").start();
        let pod = pod_behind(&cluster.nodes[cluster.holder()].host, true);
        let local = cluster.nodes.iter().map(|node| node.host.client());
        let reaches_all = |client: &Client| {
            let backend = |_| client.backend(cluster.service).ok();
            (0..6).filter_map(backend).collect::<BTreeSet<_>>().len() == 3
        };
        for client in local.chain([cluster.client(), pod.client()]) {
            eventually("the client is balanced", || reaches_all(&client));
        }
        for node in &cluster.nodes {
            let own = SocketAddr::new(node.host.address_like(cluster.service.ip()), PORT);
            for _ in 0..3 {
                assert_eq!(cluster.client().backend(own).unwrap(), node.name());
            }
        }
    }
}

#[test]
fn a_flushed_table_comes_back_behind_a_firewall_and_goes_at_a_stop() {
    let cluster = cluster(2).start();
    let holder = cluster.holder();
    let (node, other) = (&cluster.nodes[holder], &cluster.nodes[1 - holder]);
    // Whatever is served from here on has gone through the balancer.
    node.apiserver().kill();
    let mut watch = cluster.client().watch(cluster.service).unwrap();

    node.host.nft(&format!("flush ruleset\n{FIREWALL}"));
    assert!(watch.echoes());
    eventually("the table is back", || has_table(node));
    let backend = cluster.client().backend(cluster.service).unwrap();
    assert_eq!(backend, other.name());

    for node in [other, node] {
        assert!(node.process().stop().success());
        assert!(!has_table(node));
    }
}

#[test]
fn a_killed_holder_is_succeeded_and_can_start_again() {
    // Slow advertisements, so that a refusal is the first sign of the death.
    let cluster = cluster(2).yaml("vrrp: {advertInterval: 1s}").start();
    let old = cluster.holder();
    cluster.nodes[old].process().kill();
    let new = cluster.successor(old);
    let successor = cluster.nodes[new].process();
    successor.wait_for_output("took the VIP, because the holder's process is gone");
    assert!(has_table(&cluster.nodes[old]));

    cluster.nodes[old].start();
    assert_eq!(cluster.settle(), new);
    cluster.nodes[old].apiserver().kill();
    cluster.nodes[new].process().stop();
    assert_eq!(cluster.holder(), old);
    eventually("the restarted node balances", || {
        let backend = cluster.client().backend(cluster.service);
        backend.is_ok_and(|backend| backend == cluster.nodes[new].name())
    });
}

#[test]
fn an_idle_watch_is_reset_after_a_takeover() {
    for builder in [cluster(3), cluster(3).ipv6()] {
        let cluster = builder.start();
        let mut watch = cluster.client().watch(cluster.service).unwrap();
        let old = cluster.holder();
        // Long enough for the holder to tell its peers.
        assert_eq!(watch.wait_closed(Duration::from_secs(1)), None);
        cluster.nodes[old].host.cut();
        let end = watch.wait_closed(PATIENCE);
        assert_eq!(end, Some(ErrorKind::ConnectionReset));
        eventually("the successor serves", || {
            cluster.client().backend(cluster.service).is_ok()
        });
    }
}
