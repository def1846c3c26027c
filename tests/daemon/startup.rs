//! A start that can't work says why, exits 1 and leaves the host as it was.

use std::net::TcpListener;
use std::process::Command;

use lab::{Cluster, Node, Process, VIP, eventually, run};

use super::{transitions, wrapped};

/// A VIP that something else put there is the first thing that a start would change.
fn assert_refused(node: &Node, command: &mut Command, words: &[&str]) {
    if !node.host.has_address(VIP) {
        node.host.add_address(VIP);
    }
    let host_state = || {
        (
            node.host.exec("ip", &["-4", "address"]),
            node.host.exec("nft", &["list", "ruleset"]),
        )
    };
    let before = host_state();
    let output = run(command);
    assert_eq!(output.code, Some(1), "{output:?}");
    for word in words {
        assert!(output.stderr.contains(word), "no {word:?} in {output:?}");
    }
    assert_eq!(host_state(), before);
    assert!(!node.socket().exists());
}

#[test]
fn a_wrong_setting_is_refused() {
    for (yaml, words) in [
        ("prot: 1", &["config.yaml:", "did you mean `port`"][..]),
        ("interface: eth9", &["no interface named `eth9`", "eth0"]),
        (
            "nodes: [{name: far, address: 192.0.2.77}]",
            &["none of the addresses", "--node"],
        ),
        (
            "{secret: null, secretFile: absent}",
            &["secretFile", "absent"],
        ),
        ("healthCheck: {caFile: absent}", &["caFile"]),
    ] {
        let cluster = Cluster::builder(1).yaml(yaml).build();
        let node = &cluster.nodes[0];
        assert_refused(node, &mut node.command(&["run"]), words);
    }
}

#[test]
fn a_port_in_use_is_refused() {
    for (service_port, taken) in [(8443, 8443), (8443, 8404), (6443, 8404), (6443, 8405)] {
        let cluster = Cluster::builder(1)
            .yaml(&format!("port: {service_port}"))
            .build();
        let node = &cluster.nodes[0];
        let _squatter = node
            .host
            .run(|| TcpListener::bind(("0.0.0.0", taken)))
            .unwrap();
        assert_refused(
            node,
            &mut node.command(&["run"]),
            &[&taken.to_string(), "in use"],
        );
    }
}

#[test]
fn a_missing_capability_is_refused() {
    let cluster = Cluster::builder(1).build();
    let node = &cluster.nodes[0];
    for (dropped, name) in [("-net_admin", "CAP_NET_ADMIN"), ("-net_raw", "CAP_NET_RAW")] {
        let mut command = wrapped(node, &["setpriv", "--bounding-set", dropped]);
        assert_refused(node, &mut command, &[name, "capabilities"]);
    }
}

#[test]
fn a_second_instance_is_refused_before_it_touches_the_vip() {
    let cluster = Cluster::start(1);
    let node = &cluster.nodes[0];
    let mut watch = cluster.client().watch(cluster.service).unwrap();
    let mut elsewhere = node.config();
    (elsewhere["port"], elsewhere["peerPort"]) = (9443.into(), 9405.into());
    elsewhere["admin"] = serde_json::json!({"listen": ":9404", "socket": "other.sock"});
    let other_ports = cluster
        .lab
        .scratch()
        .write("other.yaml", elsewhere.to_string());

    for config in [node.config_path(), other_ports] {
        let output = run(node
            .host
            .command(super::binary())
            .arg("run")
            .arg("--config")
            .arg(config));
        assert_eq!(output.code, Some(1));
        assert!(output.stderr.contains("already running"), "{output:?}");
    }
    assert!(watch.echoes());
    assert!(!node.log().contains("was removed"));
    assert_eq!(transitions(&cluster), [1]);
    node.cli(&["status"]).success();
}

#[test]
fn two_capabilities_and_a_read_only_root_are_enough() {
    let cluster = Cluster::builder(1).yaml("port: 6443").build();
    let node = &cluster.nodes[0];
    let writable = node.socket().with_file_name("");
    std::fs::create_dir_all(&writable).unwrap();
    let confine = r#"mount --bind "$0" "$0" && mount -o remount,bind,ro / && ! test -w / &&
        exec setpriv --no-new-privs --bounding-set -all,+net_admin,+net_raw "$@""#;
    let wrapper = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        confine,
        writable.to_str().unwrap(),
    ];
    let daemon = Process::spawn("confined", &mut wrapped(node, &wrapper));

    eventually("the VIP serves", || {
        cluster.client().backend(cluster.service).is_ok()
    });
    let privileges = std::fs::read_to_string(format!("/proc/{}/status", daemon.pid())).unwrap();
    assert!(
        privileges.contains("CapEff:\t0000000000003000"),
        "{privileges}"
    );
    assert_eq!(daemon.stop().code(), Some(0));
    assert_eq!(cluster.holders(), [0; 0]);
    assert_eq!(node.host.exec("nft", &["list", "ruleset"]), "");
}

#[test]
fn without_a_vip_it_balances_with_no_privilege() {
    let cluster = Cluster::builder(1).yaml("vip: null").build();
    let node = &cluster.nodes[0];
    let daemon = Process::spawn(
        "plain",
        &mut wrapped(node, &["setpriv", "--bounding-set", "-all"]),
    );
    let service = (node.host.address(), 8443).into();
    eventually("it serves", || cluster.client().backend(service).is_ok());
    assert_eq!(node.status().vip, None);
    assert_eq!(daemon.stop().code(), Some(0));
}

#[test]
fn a_config_without_nodes_elects_by_multicast() {
    let backends = "{nodes: null, backends: [{address: 192.0.2.11}, {address: 192.0.2.12}]}";
    let cluster = Cluster::builder(2).yaml(backends).build();
    cluster.nodes.iter().for_each(Node::start);
    let first = cluster.steady_holder_besides(&[]);
    assert!(cluster.status(1 - first).vip.unwrap().adverts_received > 0);
    cluster.nodes[first].process().stop();
    assert_eq!(cluster.holder(), 1 - first);
    cluster.client().backend(cluster.service).unwrap();
}
