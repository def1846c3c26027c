//! A cluster that forwards directly, and a crowd of clients with open watches.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use kubeha_lb::model::{Forwarding, PathCause};
use lab::{Client, Cluster, ClusterBuilder, Node, Report, Traffic, Watch, eventually, wait_for};

use crate::failover::support::RESET_LIMIT;

pub const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

pub fn direct(size: u8) -> ClusterBuilder {
    Cluster::builder(size).yaml("forwarding: direct")
}

#[track_caller]
pub fn start(builder: ClusterBuilder) -> Cluster {
    start_built(builder.build())
}

#[track_caller]
pub fn start_built(cluster: Cluster) -> Cluster {
    cluster.nodes.iter().for_each(Node::start);
    settle(&cluster);
    cluster
}

/// Waits until every node forwards directly, and returns the holder.
#[track_caller]
pub fn settle(cluster: &Cluster) -> usize {
    let holder = cluster.settle();
    cluster.nodes.iter().for_each(wait_until_direct);
    // A node that has just appeared is offered connections once it has answered a probe.
    std::thread::sleep(ms(300));
    holder
}

#[track_caller]
pub fn wait_until_direct(node: &Node) {
    let what = format!("{} forwards directly", node.name());
    eventually(&what, || {
        node.status().forwarding.path == Forwarding::Direct
    });
}

/// Returns the reason that the node gives.
#[track_caller]
pub fn wait_until_relaying(node: &Node, cause: PathCause) -> String {
    wait_for(&format!("{} relays for {cause:?}", node.name()), || {
        let status = node.status().forwarding;
        ((status.path, status.cause) == (Forwarding::Relay, cause)).then_some(status.reason)
    })
}

/// Moves the VIP to the next node, and returns that node.
#[track_caller]
pub fn move_vip(cluster: &Cluster) -> usize {
    let old = cluster.holder();
    let new = (old + 1) % cluster.nodes.len();
    // On a busy machine a successor may be too slow for the holder, which then keeps the VIP.
    let arguments = ["step-down", "--to", cluster.nodes[new].name()];
    eventually("a step-down succeeds", || {
        cluster.nodes[old].cli(&arguments).succeeded()
    });
    eventually("the VIP has moved", || cluster.holders() == [new]);
    new
}

pub fn configure_all(cluster: &Cluster, yaml: &str) {
    for node in &cluster.nodes {
        let reloads = node.status().reload.reloads;
        node.configure(yaml);
        node.process().signal(lab::Signal::HUP);
        eventually("the node reloads", || {
            node.status().reload.reloads > reloads
        });
    }
}

/// Clients with an address each, on the client host.
pub fn remote_clients(cluster: &Cluster, count: u8) -> Vec<Client> {
    let sources = cluster
        .client_host
        .add_client_addresses_like(cluster.service.ip(), count);
    sources
        .into_iter()
        .map(|source| cluster.client().with_source(source))
        .collect()
}

/// The backend of one new connection from each client.
#[track_caller]
pub fn backends(cluster: &Cluster, clients: &[Client]) -> Vec<String> {
    clients
        .iter()
        .map(|client| client.backend(cluster.service).unwrap())
        .collect()
}

pub fn tally<'a>(names: impl IntoIterator<Item = &'a String>) -> Vec<(&'a str, usize)> {
    let mut counts = BTreeMap::new();
    for name in names {
        *counts.entry(name.as_str()).or_default() += 1;
    }
    counts.into_iter().collect()
}

/// The client addresses that a node's apiserver has connections from.
pub fn apiserver_sees(node: &Node) -> Vec<IpAddr> {
    let listing = node.host.exec(
        "ss",
        &["-Htn", "state", "established", "sport", "=", ":6443"],
    );
    let peer = |line: &str| {
        line.split_whitespace()
            .nth(3)?
            .parse::<std::net::SocketAddr>()
            .ok()
    };
    listing
        .lines()
        .filter_map(peer)
        .map(|peer| peer.ip().to_canonical())
        .collect()
}

/// The connections that all of `nodes` count as direct.
pub fn direct_connections<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> u64 {
    nodes
        .into_iter()
        .map(|node| node.status().forwarding.direct_connections)
        .sum()
}

pub struct Member {
    pub client: Client,
    /// The master that it runs on, if any.
    pub node: Option<usize>,
    pub watch: Watch,
}

/// Thirty remote clients and one on each master.
pub struct Crowd<'a> {
    cluster: &'a Cluster,
    pub members: Vec<Member>,
}

impl<'a> Crowd<'a> {
    #[track_caller]
    pub fn gather(cluster: &'a Cluster) -> Self {
        let remote = remote_clients(cluster, 30)
            .into_iter()
            .map(|client| (client, None));
        let local = cluster
            .nodes
            .iter()
            .zip(0..)
            .map(|(node, index)| (node.host.client(), Some(index)));
        let join = |(client, node): (Client, _)| Member {
            watch: client.watch(cluster.service).unwrap(),
            client,
            node,
        };
        let members: Vec<Member> = remote.chain(local).map(join).collect();
        eventually("each watch is counted", || {
            direct_connections(&cluster.nodes) == members.len() as u64
        });
        // Long enough for the owners to tell their peers.
        std::thread::sleep(ms(300));
        Self { cluster, members }
    }

    /// New connections from every member in turn.
    #[track_caller]
    pub fn traffic(&self) -> Traffic {
        Traffic::among(
            self.members.iter().map(|one| one.client.clone()).collect(),
            self.cluster.service,
        )
    }

    /// Leaves out the client on a master.
    pub fn without_node(mut self, node: usize) -> Self {
        self.members.retain(|one| one.node != Some(node));
        self
    }

    #[track_caller]
    pub fn assert_all_survive(&mut self, event: &str) {
        for Member { watch, node, .. } in &mut self.members {
            let outcome = watch.echo("ping");
            assert!(
                outcome.is_ok(),
                "after {event}, a watch from {node:?} to {}: {outcome:?}",
                watch.backend
            );
        }
    }

    /// Waits in silence for the reset of each watch that `is_doomed` picks, and forgets those.
    /// Returns when the last one came.
    #[track_caller]
    pub fn expect_resets(&mut self, is_doomed: impl Fn(&Member) -> bool) -> Instant {
        let doomed: Vec<Member> = self.members.extract_if(.., |one| is_doomed(one)).collect();
        assert!(!doomed.is_empty(), "no watch was at risk");
        for Member {
            mut watch, node, ..
        } in doomed
        {
            let end = watch.wait_closed(RESET_LIMIT);
            assert_eq!(
                end,
                Some(ErrorKind::ConnectionReset),
                "a watch from {node:?} to {}",
                watch.backend
            );
        }
        Instant::now()
    }
}

/// Requests that were in flight at `moment` may have died with it. Returns the longest wait.
#[track_caller]
pub fn assert_none_failed_since(report: &Report, moment: Instant) -> Duration {
    let later = || report.attempts.iter().filter(|one| one.started > moment);
    let failed: Vec<_> = later()
        .filter(|one| one.result.is_err())
        .map(|one| (one.started - moment, one.client, &one.result))
        .collect();
    assert!(failed.is_empty(), "{failed:?}");
    later()
        .map(|one| one.finished - one.started)
        .max()
        .expect("there was traffic")
}

pub fn has_rules(node: &Node) -> bool {
    // The table in the `inet` family is the relay's, on port 6443.
    let is_ours = |table: &str| table.contains("kubeha_lb_") && !table.starts_with("table inet");
    node.host.nft("list tables").lines().any(is_ours)
}
