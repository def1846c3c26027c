//! Direct forwarding inside the static pod, under real kubelet, containerd and runc. Newer kernels
//! refuse its rules in the user namespace that confines those.

use std::fs;
use std::process::Command;
use std::time::Duration;

use kubeha_lb::model::Role;
use lab::{Cluster, KUBERNETES, Node, Process, eventually_within, program};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::support::{assert_in_the_vm, serves_directly_through};
use crate::direct::support::{direct, move_vip, wait_until_direct};
use crate::failover::support::*;

const START_LIMIT: Duration = Duration::from_secs(120);

/// Its root is an unprivileged id outside.
fn user_namespace() -> Process {
    let mut command = Command::new(program("unshare"));
    command.args(["--user", "sh", "-c", "echo made; exec sleep infinity"]);
    let holder = Process::spawn("a user namespace", &mut command);
    holder.wait_for_output("made");
    for map in ["uid_map", "gid_map"] {
        fs::write(format!("/proc/{}/{map}", holder.pid()), "0 200000 65536").unwrap();
    }
    holder
}

/// Runs `kubeha-lb install` and then a kubelet, which needs no apiserver for a static pod.
fn boot(node: &Node, user_namespace: &Process) -> Process {
    let mut config = node.config();
    config["admin"] = json!({});
    let mut command = node.host.command("nsenter");
    command.arg(format!("--user=/proc/{}/ns/user", user_namespace.pid()));
    command.args(["unshare", "--mount", "--uts", "--ipc", "--pid"]);
    command.args(["--mount-proc", "--fork", "--kill-child", "/lab/node"]);
    command.arg(lab::kubernetes_program(KUBERNETES, "kubelet"));
    Process::spawn("the node", command.arg(config.to_string()))
}

/// The daemon's process id outside the pod.
fn daemon_of(node: &Node) -> Pid {
    let listener = node.host.exec("ss", &["-Hltnp", "sport", "=", ":8404"]);
    let pid = listener.split("pid=").nth(1).unwrap().split(',').next();
    Pid::from_raw(pid.unwrap().parse().unwrap()).unwrap()
}

#[test]
#[ignore = "needs scripts/test-vm"]
fn the_static_pod_forwards_directly_and_its_connections_outlive_a_kill_and_the_moves() {
    assert_in_the_vm();
    let user_namespace = user_namespace();
    let mut cluster: Cluster = direct(3).build();
    let config = cluster.nodes[0].config();
    cluster.nodes.remove(0).host.delete_link();
    let host = cluster.lab.host_owned_by(user_namespace.pid(), "cp1", 11);
    cluster.nodes.insert(0, Node::new(host, config, true));
    let (cluster, node) = (&cluster, &cluster.nodes[0]);
    let machine = boot(node, &user_namespace);
    eventually_within(START_LIMIT, "the pod holds the VIP", || {
        assert!(machine.is_running(), "the node ended");
        cluster.holders() == [0]
    });
    others(cluster, 0).for_each(Node::start);
    let daemon = daemon_of(node);
    let rights = fs::read_to_string(format!("/proc/{}/status", daemon.as_raw_pid())).unwrap();
    for line in ["CapEff:\t0000000000003000", "NoNewPrivs:\t1", "Seccomp:\t2"] {
        assert!(rights.contains(line), "{rights}");
    }

    let mut crowd = serves_directly_through(cluster, 0);
    kill_process(daemon, Signal::KILL).unwrap();
    cluster.successor(0);
    crowd.assert_all_survive("the kill");
    eventually_within(START_LIMIT, "the kubelet restarts the container", || {
        node.try_status().is_some()
    });
    wait_for_role(node, Role::Backup);
    wait_until_direct(node);
    crowd.assert_all_survive("the restart");
    while move_vip(cluster) != 0 {}
    crowd.assert_all_survive("the VIP's return");

    // The pod's daemon has to find and reset the connections of a host that dies.
    let mut crowd = crowd.without_node(1);
    cluster.nodes[1].host.cut();
    crowd.expect_resets(|one| one.watch.backend == "cp2");
    crowd.assert_all_survive("a power cut");
}
