//! Direct forwarding under the rights that we ship, and `uninstall` of what it leaves on purpose.

use std::path::Path;

use kubeha_lb::net::conntrack::Conntrack;
use lab::{Cluster, Host, Node, Output, Watch, eventually};
use serde_json::Value;

use super::workspace::assert_has;
use crate::admin::backend;
use crate::admin::forwarding::{DIRECT, direct_watch_on, wait_until_direct};

const TABLE: &str = "the nftables table ip kubeha_lb_192_0_2_100_8443";

fn accounting(host: &Host) -> String {
    host.exec("cat", &["/proc/sys/net/netfilter/nf_conntrack_acct"])
}

fn tracked(cluster: &Cluster, node: &Node) -> usize {
    let list = || {
        Conntrack::open()
            .unwrap()
            .list(&[cluster.service])
            .unwrap()
            .len()
    };
    node.host.run(list)
}

/// Keeps it from this machine's own files.
pub fn uninstall(node: &Node, arguments: &[&str]) -> Output {
    let script = r#"for d in /etc /run /var/lib; do mount -t tmpfs none $d; done; exec "$@""#;
    let mut command = node.host.command("unshare");
    command
        .args(["--mount", "sh", "-ec", script, "sh"])
        .arg(lab::binary());
    command
        .args(["uninstall", "--config"])
        .arg(node.config_path());
    lab::run(command.args(arguments))
}

/// Two nodes, of which cp1 holds the VIP and owns a watch.
fn with_a_watch(builder: lab::ClusterBuilder, accounting: &str) -> (Cluster, Watch) {
    let cluster = builder.yaml(DIRECT).build();
    for node in &cluster.nodes {
        node.host.sysctl("netfilter/nf_conntrack_acct", accounting);
        node.start();
    }
    cluster.settle();
    cluster.nodes[0]
        .cli(&["step-down", "--to", "cp1"])
        .success();
    wait_until_direct(&cluster);
    let watch = direct_watch_on(&cluster, &cluster.nodes[0]);
    (cluster, watch)
}

#[track_caller]
fn assert_nothing_is_left(cluster: &Cluster, accounting_before: &str) {
    let node = &cluster.nodes[0];
    assert_eq!(node.host.nft("list tables"), "");
    assert_eq!(tracked(cluster, node), 0);
    assert_eq!(accounting(&node.host).trim(), accounting_before);
    assert!(!node.host.has_address(cluster.service.ip()));
    assert_eq!(uninstall(node, &[]).success(), "nothing to do\n");
}

#[test]
fn after_a_clean_stop_a_dry_run_names_the_table_and_a_real_one_removes_it() {
    let (cluster, mut watch) = with_a_watch(Cluster::builder(2), "0");
    let node = &cluster.nodes[0];
    let mut own_watch = node.host.client().watch(cluster.service).unwrap();
    assert!(node.process().stop().success());
    let foreseen = uninstall(node, &["--dry-run"]).success();
    assert_has(&foreseen, &[&format!("would remove {TABLE}\n")]);
    assert!(watch.echoes() && own_watch.echoes() && tracked(&cluster, node) > 0);
    assert_eq!(accounting(&node.host), "1\n");

    assert_has(
        &uninstall(node, &[]).success(),
        &[&format!("removed {TABLE}\n")],
    );
    assert_nothing_is_left(&cluster, "0");
    eventually("the idle clients are told", || {
        !watch.is_open() && !own_watch.is_open()
    });
}

#[test]
fn after_a_kill_every_table_goes_though_the_config_now_says_relay() {
    let (cluster, _watch) = with_a_watch(Cluster::builder(2).yaml("port: 6443"), "1");
    let node = &cluster.nodes[0];
    node.process().kill();
    node.configure("forwarding: relay");
    let items = |arguments: &[&str]| {
        let outcome: Value = serde_json::from_str(&uninstall(node, arguments).success()).unwrap();
        outcome["items"].as_array().unwrap().clone()
    };
    let foreseen = items(&["--output", "json", "--dry-run"]);
    let tables = node.host.nft("list tables");
    assert_has(&tables, &["table inet kubeha_lb", "table ip kubeha_lb"]);
    let is_table = |item: &&Value| item["name"].to_string().contains("nftables table");
    assert_eq!(
        foreseen.iter().filter(is_table).count(),
        tables.lines().count(),
        "{foreseen:?}"
    );
    assert_eq!(items(&["--output", "json"]), foreseen);
    assert_nothing_is_left(&cluster, "1");
}

#[test]
fn without_a_config_the_table_itself_says_which_connections_are_ours() {
    for builder in [Cluster::builder(2), Cluster::builder(2).ipv6()] {
        let (cluster, _watch) = with_a_watch(builder, "0");
        let node = &cluster.nodes[0];
        node.process().stop();
        std::fs::remove_file(node.config_path()).unwrap();
        assert!(tracked(&cluster, node) > 0);
        uninstall(node, &[]).success();
        assert_nothing_is_left(&cluster, "0");
    }
}

#[test]
fn the_static_pods_capabilities_and_a_read_only_proc_sys_are_enough() {
    let manifests = Path::new(env!("CARGO_MANIFEST_DIR")).join("manifests");
    let read = |name| std::fs::read_to_string(manifests.join(name)).unwrap();
    let pod = kubeha_lb::yaml::parse_typed(&read("kubeha-lb.yaml")).unwrap();
    let granted = &pod["spec"]["containers"][0]["securityContext"]["capabilities"]["add"];
    let mut bounds = "-all".to_owned();
    for name in granted.as_array().unwrap().iter().filter_map(Value::as_str) {
        assert_has(&read("kubeha-lb.service"), &[&format!("CAP_{name}")]);
        bounds += &format!(",+{}", name.to_lowercase());
    }

    let cluster = Cluster::builder(2).yaml(DIRECT).build();
    let script = format!(
        r#"#!/bin/sh
exec unshare --mount sh -ec 'mount --bind -o ro /proc/sys /proc/sys; exec "$@"' sh \
    setpriv --no-new-privs --bounding-set={bounds} '{}' "$@"
"#,
        lab::binary().display()
    );
    let confined = cluster.lab.scratch().script("confined", &script);
    for node in &cluster.nodes {
        node.host.sysctl("netfilter/nf_conntrack_acct", "0");
        node.set_binary(&confined);
        node.start();
    }
    let owner = &cluster.nodes[1 - cluster.settle()];
    wait_until_direct(&cluster);
    let mut watch = direct_watch_on(&cluster, owner);
    eventually("its bytes are counted", || {
        backend(owner, owner.name()).bytes_from_backend > 0
    });
    owner.configure("timeouts: {drain: 100ms}");
    owner.cli(&["drain", owner.name()]).success();
    eventually("the drain resets it", || !watch.is_open());
}
