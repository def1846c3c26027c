//! A changed config applies with no connection dropped and the VIP unmoved, or is refused whole.

use kubeha_lb::model::{AlarmKind, Channel};
use lab::{Cluster, Node, Signal, eventually, wait_for};

use super::{alarm, transitions};

#[test]
fn an_edit_applies_under_traffic() {
    let cluster = Cluster::start(3);
    let before = transitions(&cluster);
    let mut watch = cluster.client().watch(cluster.service).unwrap();
    let traffic = cluster.traffic();
    let edit = "
        backends:
        - {name: cp1, address: 192.0.2.11, weight: 5}
        - {name: cp2, address: 192.0.2.12}
        - {name: cp3, address: 192.0.2.13}
        - {name: spare, address: 192.0.2.14, backup: true}
        balance: least-connections
        healthCheck: {interval: 2s}
        vrrp: {advertInterval: 200ms, priority: 120, routerId: 52}
        log: {format: json}";

    for node in &cluster.nodes {
        node.configure(edit);
        eventually("the edit applies", || node.status().backends.len() == 4);
        assert_eq!(node.status().backends[0].weight, 5);
        if node.name() == "cp1" {
            let difference = wait_for("the difference is reported", || {
                alarm(node, AlarmKind::ConfigDiffers)
            });
            assert!(difference.contains("`balance`"), "{difference}");
        }
    }
    for node in &cluster.nodes {
        eventually("the copies agree", || {
            alarm(node, AlarmKind::ConfigDiffers).is_none()
        });
        assert!(
            node.status()
                .peers
                .iter()
                .all(|peer| peer.channel == Channel::Up)
        );
    }
    traffic.stop().assert_none_failed();
    assert!(watch.echoes());
    assert_eq!(transitions(&cluster), before);
}

#[test]
fn sighup_reloads_and_does_not_end_the_process() {
    let cluster = Cluster::start(1);
    let node = &cluster.nodes[0];
    node.process().signal(Signal::HUP);
    eventually("it reloads", || node.status().reload.reloads == 1);
    assert_eq!(transitions(&cluster), [1]);
}

#[test]
fn an_invalid_file_is_refused_whole() {
    let cluster = Cluster::start(1);
    let node = &cluster.nodes[0];
    let metric = || node.admin_get("/metrics").unwrap().body;
    for (broken, mended, cause) in [
        (
            "retries: many",
            "retries: null",
            "`retries` can't be `many`",
        ),
        (
            "healthCheck: {caFile: absent}",
            "healthCheck: null",
            "caFile",
        ),
    ] {
        node.configure(&format!("{broken}\nmaxConnections: 7"));
        let error = wait_for("it is refused", || node.status().reload.error);
        assert!(error.contains(cause), "{error}");
        node.process().wait_for_output(cause);
        assert!(metric().contains("\nkubeha_config_reload_success 0"));
        assert_ne!(node.status().frontend.connections_limit, 7);
        cluster.client().backend(cluster.service).unwrap();

        node.configure(&format!("{mended}\nmaxConnections: 8"));
        eventually("it recovers", || {
            metric().contains("\nkubeha_config_reload_success 1")
        });
        assert_eq!(node.status().frontend.connections_limit, 8);
    }
}

#[test]
fn a_setting_that_needs_a_restart_is_named_and_the_rest_applies() {
    let cluster = Cluster::start(1);
    let node = &cluster.nodes[0];
    node.configure("{port: 9443, vip: 192.0.2.101, maxConnections: 7}");
    let message = wait_for("it is named", || alarm(node, AlarmKind::RestartNeeded));
    assert!(message.contains("`vip`, `port`"), "{message}");
    assert_eq!(node.status().frontend.connections_limit, 7);
    cluster.client().backend(cluster.service).unwrap();

    // The file is valid, but with the running VIP this backend would be a loop.
    node.configure("{backends: [{address: '192.0.2.100:8443'}], maxConnections: 8}");
    let error = wait_for("the mixture is refused", || node.status().reload.error);
    assert!(
        error.contains("VIP itself") && error.contains("restart"),
        "{error}"
    );
    assert_eq!(node.status().frontend.connections_limit, 7);
    cluster.client().backend(cluster.service).unwrap();

    node.configure("{port: null, vip: 192.0.2.100, backends: null}");
    eventually("it is forgotten", || node.status().alarms.is_empty());
}

#[test]
fn a_secret_file_can_be_added_and_changed_while_running() {
    let cluster = Cluster::builder(2).yaml("secret: null").start();
    let channel = |node: &Node| node.status().peers[0].channel;
    let write_secret = |node: &Node, secret: &str| {
        cluster
            .lab
            .scratch()
            .write(&format!("{}/secret", node.name()), secret)
    };
    assert_eq!(channel(&cluster.nodes[0]), Channel::Off);
    for node in &cluster.nodes {
        write_secret(node, "the-first-of-two-secrets\r\n");
        node.configure("secretFile: secret");
    }
    eventually("the channel opens", || {
        channel(&cluster.nodes[0]) == Channel::Up
    });
    write_secret(&cluster.nodes[1], "the-second-of-two-secrets");
    eventually("the channel closes", || {
        channel(&cluster.nodes[0]) == Channel::Down
    });
}
