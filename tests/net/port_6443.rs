//! Real daemons, with the VIP on the apiservers' own port.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use lab::{Apiserver, Client, Cluster, ClusterBuilder, Node, PATIENCE, eventually};

use super::interception::{FIREWALL, PORT, pod_behind};
use crate::direct::support::configure_all;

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

#[test]
fn a_reload_of_the_backends_frees_the_port_and_takes_it_back() {
    let elsewhere = "backends: [{name: far, address: 192.0.2.50}]";
    let here = "backends: [{name: far, address: 192.0.2.50}, {name: cp1, address: 192.0.2.11}]";
    for forwarding in ["relay", "direct"] {
        let cluster = cluster(1).without_apiservers().yaml(elsewhere).yaml(&format!(
            "{{forwarding: {forwarding}, sticky: {{enabled: false}}, healthCheck: {{interval: 100ms}}}}"
        ));
        let cluster = cluster.build();
        let (node, _far) = (&cluster.nodes[0], Apiserver::start(&cluster.client_host));
        let reload = |yaml| configure_all(&cluster, yaml);
        let serves = |name: &str| {
            eventually(&format!("{name} serves the VIP"), || {
                (cluster.client().backend(cluster.service)).is_ok_and(|backend| backend == name)
            });
        };
        let is_intercepting = || node.host.nft("list tables").contains("inet kubeha_lb");
        node.start();
        serves("client");
        let mut watches = vec![cluster.client().watch(cluster.service).unwrap()];

        reload(here);
        eventually("the port is free", || {
            node.host
                .run(|| TcpListener::bind(("0.0.0.0", PORT)))
                .is_ok()
        });
        let apiserver = Apiserver::start(&node.host);
        eventually("both are usable", || {
            node.status().backends.iter().all(|one| one.is_usable())
        });
        serves("cp1");

        reload(elsewhere);
        assert!(is_intercepting());
        serves("client");
        watches.push(cluster.client().watch(cluster.service).unwrap());

        apiserver.kill();
        reload("backends: [{name: far, address: 192.0.2.50, weight: 2}]");
        assert!(!is_intercepting());
        serves("client");
        assert!(watches.iter_mut().all(lab::Watch::echoes));
    }
}
