//! Clusters whose file names no node.

use std::time::Duration;

use kubeha_lb::model::{Channel, Health};
use kubeha_lb::stored::StateDirectory;
use lab::{Cluster, ClusterBuilder, Node, binary, eventually, program};

use crate::failover::support::verdict;

/// Longer than a backup that hears no holder waits.
pub const A_MOMENT: Duration = Duration::from_millis(1500);

/// It starts no daemon.
pub fn build(builder: ClusterBuilder) -> Cluster {
    let cluster = builder.yaml("nodes: auto").build();
    (cluster.nodes.iter()).for_each(|node| set_host_name(node, node.name()));
    cluster
}

#[track_caller]
pub fn start(builder: ClusterBuilder) -> Cluster {
    let cluster = build(builder);
    cluster.nodes.iter().for_each(Node::start);
    all_meet(&cluster);
    cluster
}

/// The lab's hosts share the machine's name, so each command gets a UTS namespace of its own.
pub fn set_host_name(node: &Node, name: &str) {
    let script = format!(
        "#!/bin/sh\nexec {} --uts /bin/sh -c '{} {name} && exec \"$0\" \"$@\"' {} \"$@\"\n",
        program("unshare").display(),
        program("hostname").display(),
        binary().display()
    );
    let scratch = node.host.lab().scratch();
    node.set_binary(&scratch.script(&format!("{}-as-{name}", node.name()), &script));
}

/// A host at 192.0.2.`number` with the cluster's file and an apiserver. It starts no daemon.
pub fn new_host(cluster: &Cluster, name: &str, number: u8) -> Node {
    let host = cluster.lab.host(name, number);
    let node = Node::new(host, cluster.nodes[0].config(), true);
    set_host_name(&node, name);
    node
}

/// This node too, by name.
pub fn members(node: &Node) -> Vec<String> {
    let status = node.status();
    let peers = status.peers.into_iter().map(|peer| peer.name);
    let mut names: Vec<String> = peers.chain([status.node]).collect();
    names.sort();
    names
}

pub fn backends(node: &Node) -> Vec<String> {
    let backends = node.status().backends.into_iter();
    backends.map(|backend| backend.name).collect()
}

/// Waits until each is connected to the others and no more, and has their apiservers ready.
#[track_caller]
pub fn meet(nodes: &[&Node]) {
    let mut names: Vec<&str> = nodes.iter().map(|node| node.name()).collect();
    names.sort_unstable();
    for node in nodes {
        eventually(&format!("{} has met {names:?}", node.name()), || {
            std::thread::sleep(Duration::from_millis(50));
            let status = node.status();
            let ready = (status.backends.iter()).filter(|it| it.health == Health::Ready);
            status.peers.len() + 1 == names.len()
                && (status.peers.iter()).all(|it| it.channel == Channel::Up && it.view.is_some())
                && status.backends.len() == names.len()
                && ready.map(|it| it.name.as_str()).eq(names.iter().copied())
        });
    }
}

/// Returns the holder, once all agree on it.
#[track_caller]
pub fn all_meet(cluster: &Cluster) -> usize {
    meet(&cluster.nodes.iter().collect::<Vec<_>>());
    cluster.settle()
}

#[track_caller]
pub fn have_members(nodes: &[&Node], names: &[&str]) {
    for node in nodes {
        let what = format!("{} has the members and backends {names:?}", node.name());
        eventually(&what, || members(node) == names && backends(node) == names);
    }
}

#[track_caller]
pub fn becomes_healthy(node: &Node) {
    let what = format!("{} says Healthy", node.name());
    eventually(&what, || verdict(node) == "Healthy");
}

/// The switch drops the frames that match.
pub fn drop_on_switch(cluster: &Cluster, matching: &str) {
    cluster.lab.nft(&format!(
        "add table bridge filter
         add chain bridge filter forward {{ type filter hook forward priority 0; }}
         add rule bridge filter forward {matching} drop"
    ));
}

/// Every IPv4 packet that is not for one host, broadcasts included.
pub const MULTICAST: &str = "ether type ip ether daddr & 01:00:00:00:00:00 == 01:00:00:00:00:00";

/// The records in the node's state directory.
pub fn stored_members(node: &Node) -> usize {
    let state = StateDirectory::of(&node.host.state_directory(), &node.config_path());
    let config = kubeha_lb::config::load(&node.config_path()).unwrap().config;
    state.members(&config).map_or(0, |it| it.records.len())
}
