//! The rules of a direct port that leaves the config.

use kubeha_lb::model::Forwarding;
use lab::{Cluster, Node, PATIENCE, Process, Watch, eventually};

use super::{SUPERVISOR, at, on_each_node, port_status, until_usable};
use crate::bootstrap::direct::uninstall;
use crate::direct::support::{configure_all, direct, start_built};

const ACCOUNTING: &str = "/proc/sys/net/netfilter/nf_conntrack_acct";

fn direct_watch(cluster: &Cluster) -> Watch {
    let node = &cluster.nodes[0];
    let forwarding = || port_status(node, "supervisor").forwarding;
    until_usable(cluster, "supervisor", &["cp1"]);
    eventually("it is direct", || forwarding().path == Forwarding::Direct);
    let watch = cluster.client().watch(at(cluster, 9345)).unwrap();
    eventually("it is counted", || forwarding().direct_connections == 1);
    watch
}

fn direct_threads(node: &Node) -> usize {
    let tasks = std::fs::read_dir(format!("/proc/{}/task", node.process().pid())).unwrap();
    let names = tasks.flat_map(|task| std::fs::read_to_string(task?.path().join("comm")));
    names.filter(|name| name == "direct\n").count()
}

#[test]
fn a_port_that_returns_at_once_keeps_its_rules_and_one_that_left_during_a_crash_loses_them() {
    let both = format!("extraPorts: [{SUPERVISOR}, {{name: other, port: 9346}}]");
    let other = "extraPorts: [{name: other, port: 9346}]";
    let cluster = direct(1).yaml(&both).build();
    (cluster.nodes[0].host).sysctl("netfilter/nf_conntrack_acct", "0");
    let _programs = on_each_node(&cluster, 9345);
    let cluster = start_built(cluster);
    let node = &cluster.nodes[0];

    let mut old = direct_watch(&cluster);
    configure_all(&cluster, other);
    configure_all(&cluster, &both);
    assert!(old.wait_closed(PATIENCE).is_some());
    let mut new = direct_watch(&cluster);
    eventually("each port has one thread", || direct_threads(node) == 3);
    std::thread::sleep(std::time::Duration::from_millis(600));
    assert!(new.echoes());
    assert!(!node.log().contains("restoring"), "{}", node.log());

    node.process().kill();
    node.start();
    cluster.holder();
    until_usable(&cluster, "supervisor", &["cp1"]);
    assert!(new.echoes(), "a restart alone cuts nothing");

    node.process().kill();
    node.configure(other);
    node.start();
    eventually("its rules go", || {
        !node.host.nft("list tables").contains("_9345")
    });
    assert!(
        node.host
            .nft("list tables")
            .contains("ip kubeha_lb_192_0_2_100_9346")
    );
    cluster.holder();
    assert!(!new.echoes());

    node.process().stop();
    uninstall(node, &[]).success();
    assert_eq!(node.host.nft("list tables"), "");
    assert_eq!(node.host.exec("cat", &[ACCOUNTING]).trim(), "0");
}

/// It runs the API's checks and the peer channel, and a commit can take seconds.
#[test]
fn the_main_thread_never_waits_for_a_ports_tables() {
    let cluster = start_built(direct(1).build());
    let node = &cluster.nodes[0];
    let (pid, log) = (
        node.process().pid(),
        cluster.lab.scratch().path().join("trace"),
    );
    let mut strace = node.host.command("strace");
    strace.args([
        "-e",
        "trace=sendto,sendmsg,write",
        "-p",
        &pid.to_string(),
        "-o",
    ]);
    let strace = Process::spawn("strace", strace.arg(&log));
    strace.wait_for_output("attached");

    let has_tables = || node.host.nft("list tables").matches("_9345").count();
    configure_all(&cluster, &format!("extraPorts: [{SUPERVISOR}]"));
    eventually("its tables are in", || has_tables() >= 2);
    configure_all(&cluster, "extraPorts: []");
    eventually("its tables go", || has_tables() == 0);
    strace.stop();
    let trace = std::fs::read_to_string(log).unwrap();
    assert!(trace.contains("nlmsg_type="), "{trace}");
    assert!(!trace.contains("NFNL_MSG_BATCH_BEGIN"), "{trace}");
}
