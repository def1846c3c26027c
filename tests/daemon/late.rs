//! A host whose network is not set up yet is waited for, and one that is no member is not.

use kubeha_lb::model::{AlarmKind, Role};
use lab::{Cluster, Node, Process, Signal, VIP, eventually, wait_for};

use super::{alarm, wrapped};

#[track_caller]
fn waits(node: &Node, cause: &str) {
    eventually(&format!("it waits, because {cause:?}"), || {
        alarm(node, AlarmKind::LinkDown)
            .is_some_and(|message| message.starts_with("waiting") && message.contains(cause))
    });
}

#[track_caller]
fn serves(cluster: &Cluster) {
    wait_for("the VIP serves", || {
        cluster.client().backend(cluster.service).ok()
    });
    assert_eq!(alarm(&cluster.nodes[0], AlarmKind::LinkDown), None);
}

#[test]
fn an_address_that_comes_late_is_waited_for_with_an_alarm() {
    for yaml in [
        "forwarding: relay",
        "{forwarding: direct, port: 6443}",
        "{nodes: null, backends: [{address: 192.0.2.11}]}",
    ] {
        let cluster = Cluster::builder(1).yaml(yaml).build();
        let (node, host) = (&cluster.nodes[0], &cluster.nodes[0].host);
        // Another network is up already, and kube-proxy has left copies.
        host.ip("address delete 192.0.2.11/24 dev eth0
             link add other0 up type bridge
             address add 198.51.100.1/24 dev other0
             link add kube-ipvs0 type bridge
             address add 192.0.2.11/32 dev kube-ipvs0");
        node.start();
        waits(node, "192.0.2.1");
        assert_eq!(node.status().vip.unwrap().role, Role::Fault);
        let shown = node.cli(&["status"]).success();
        assert!(
            shown.starts_with("Failing") && shown.contains("waiting"),
            "{shown}"
        );
        let metrics = node.admin_get("/metrics").unwrap().body;
        assert!(metrics.contains("kubeha_alarm{kind=\"link_down\"} 1"));
        assert_eq!(node.admin_get("/healthz").unwrap().status, 200);
        assert_eq!(node.admin_get("/readyz").unwrap().status, 503);
        assert!(node.cli(&["drain", "cp1"]).code == Some(1) && !host.has_address(VIP));
        node.process().signal(Signal::HUP);

        host.link_up();
        serves(&cluster);
    }
}

#[test]
fn so_are_a_named_interface_and_an_address_that_is_tentative() {
    let cluster = Cluster::builder(1).ipv6().yaml("interface: lan0").build();
    let (node, host) = (&cluster.nodes[0], &cluster.nodes[0].host);
    node.start();
    waits(node, "no interface named `lan0`");
    // Without a carrier, the detection of duplicates does not start.
    host.set_carrier(false);
    host.ip("link set eth0 down
         link set eth0 name lan0
         link set lan0 up
         address add 2001:db8::11/64 dev lan0");
    waits(node, "tentative");
    host.set_carrier(true);
    serves(&cluster);
}

#[test]
fn a_host_on_another_network_waits_only_if_it_is_named_as_a_node() {
    let cluster = Cluster::builder(1).build();
    let node = &cluster.nodes[0];
    node.host
        .ip("address delete 192.0.2.11/24 dev eth0\naddress add 198.51.100.1/24 dev eth0");
    for arguments in [&["run"][..], &["run", "--node", "cp9"]] {
        let refused = Process::spawn("stranger", &mut node.command(arguments));
        assert_eq!(refused.wait().code(), Some(1));
        assert!(!refused.output().contains("waiting"));
    }
    let rename = r#"echo cp1.example >/proc/sys/kernel/hostname && exec "$@""#;
    let by_host_name = wrapped(node, &["unshare", "--uts", "sh", "-c", rename, "sh"]);
    for mut command in [node.command(&["run", "--node", "cp1"]), by_host_name] {
        let daemon = Process::spawn("member", &mut command);
        waits(node, "192.0.2.11");
        assert_eq!(daemon.stop().code(), Some(0));
        assert!(!node.socket().exists());
    }

    let _daemon = Process::spawn("member", &mut node.command(&["run", "--node", "cp1"]));
    waits(node, "192.0.2.11");
    node.configure("nodes: [{name: cp1, address: 198.51.100.1}]");
    eventually("a corrected config ends the wait", || {
        node.host.has_address(VIP)
    });
}
