//! The running daemon as a whole: start-up, reload, and faults of the host under it.

mod blocked_files;
mod clock;
mod faults;
mod late;
mod reload;
mod soak;
mod startup;
mod stored;

use std::process::Command;

use kubeha_lb::model::AlarmKind;
use lab::{Cluster, Node, binary};

/// `kubeha-lb run` on `node`, as the last arguments of another command.
fn wrapped(node: &Node, wrapper: &[&str]) -> Command {
    let mut command = node.host.command(wrapper[0]);
    command.args(&wrapper[1..]).arg(binary());
    command.arg("run").arg("--config").arg(node.config_path());
    command
}

fn alarm(node: &Node, kind: AlarmKind) -> Option<String> {
    let alarms = node.status().alarms.into_iter();
    alarms
        .filter(|alarm| alarm.kind == kind)
        .map(|alarm| alarm.message)
        .next()
}

/// How often each node has taken or given up the VIP.
fn transitions(cluster: &Cluster) -> Vec<u64> {
    let of = |node: &Node| node.status().vip.expect("a VIP is configured").transitions;
    cluster.nodes.iter().map(of).collect()
}
