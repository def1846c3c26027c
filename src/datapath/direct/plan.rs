//! Decides what the rules should do, and whether new connections can go direct. It owns no socket.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use super::dial::Dialled;
use super::host::Reach;
use super::settings::{Node, Peer, Settings};
use crate::model::PathCause;
use crate::net::{LinkAddress, Mac};
use crate::pool::{BackendId, Method, Offer, Target};

/// All that one family's rules depend on. They are written again whenever it changes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Plan {
    pub services: Vec<SocketAddr>,
    pub interface: String,
    /// The interface's index, if it exists.
    pub link_index: Option<u32>,
    /// Its hardware address, if it is a bridge.
    pub bridge_mac: Option<Mac>,
    /// This node first.
    pub nodes: Vec<PlannedNode>,
    /// `None` sends new connections to the relay.
    pub choice: Option<Choice>,
    pub sticky_expire: Option<Duration>,
    pub listens_on_vip: bool,
    /// Some node's input firewall drops SYNs, so ours may drop open connections' packets too.
    pub watches_firewall: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PlannedNode {
    pub address: IpAddr,
    /// Its apiserver's, if that is a backend.
    pub port: Option<u16>,
    /// It gets its sticky clients' packets first.
    pub answers: bool,
    /// It is in a subnet of the interface, so a frame can be sent to it without routing.
    pub is_on_link: bool,
    /// It gets copies of the packets that nobody knows.
    pub is_searched: bool,
    /// A repeated SYN goes to it again.
    pub can_accept: bool,
    /// Its sticky clients' new connections go to it.
    pub keeps_clients: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Choice {
    pub method: Method,
    /// Nodes' addresses.
    pub slots: Vec<IpAddr>,
    pub sticks: bool,
}

/// What is known of a node that has an address in the family.
#[derive(Debug)]
pub struct NodeState<'a> {
    pub node: &'a Node,
    pub address: IpAddr,
    pub reach: Reach,
    pub is_silent: bool,
    pub dialled: Dialled,
    /// It is this node, or on the peer channel.
    pub is_connected: bool,
    pub blocked_client: Option<IpAddr>,
    pub lacks_gateway: bool,
    pub backend: Option<Arc<Target>>,
}

pub type RelayCause = (PathCause, String);

impl Plan {
    pub fn me(&self) -> &PlannedNode {
        &self.nodes[0]
    }
}

/// The one backend at `node`. Its rules could not tell two apart.
pub fn backend_at(node: &Node, targets: &[Arc<Target>]) -> Option<Arc<Target>> {
    let mut there = targets
        .iter()
        .filter(|target| node.addresses.contains(&target.address.ip()));
    there.next().filter(|_| there.next().is_none()).cloned()
}

/// Whether the pool may offer a backend. One that only the relay can reach may be offered, and
/// then new connections take the relay.
pub fn is_eligible(backend: BackendId, nodes: &[NodeState]) -> bool {
    let is_its_node =
        |node: &&NodeState| node.backend.as_ref().is_some_and(|one| one.id == backend);
    nodes.iter().find(is_its_node).is_none_or(|node| {
        node.is_listening() || node.reach == Reach::Unknown || node.dialled == Dialled::Accepted
    })
}

/// What stands against direct forwarding before any backend is considered.
pub fn obstacle(settings: &Settings, peers: &[Peer], like: IpAddr) -> Option<RelayCause> {
    let lacks_address = || {
        let mut nodes = [&settings.me].into_iter().chain(&settings.others);
        let name = &nodes.find(|node| node.address_like(like).is_none())?.name;
        let family = if like.is_ipv4() { "IPv4" } else { "IPv6" };
        Some((
            PathCause::Settings,
            format!("node {name} has no {family} address; give it a `secondaryAddress`"),
        ))
    };
    let relays = || {
        let name = &peers.iter().find(|peer| peer.direct.is_none())?.name;
        Some((
            PathCause::Peer,
            format!(
                "{name} does not run direct forwarding; give it the same release and config, or \
                 see `kubeha-lb status` there"
            ),
        ))
    };
    settings
        .relay_cause()
        .or_else(lacks_address)
        .or_else(relays)
}

/// Turns the pool's offer into nodes, and says which of them keep their sticky clients.
pub fn choose(
    offer: Option<&Offer>,
    nodes: &[NodeState],
    targets: &[Arc<Target>],
) -> Result<(Choice, Vec<IpAddr>), RelayCause> {
    let no_backend = || {
        (
            PathCause::NoBackend,
            "no usable backend is listening on its node's address".to_owned(),
        )
    };
    let offer = offer.ok_or_else(no_backend)?;
    let by_backend: HashMap<BackendId, &NodeState> = nodes
        .iter()
        .filter_map(|node| Some((node.backend.as_ref()?.id, node)))
        .collect();
    let address_of = |backend: &BackendId| match by_backend.get(backend) {
        Some(node) => node.obstacle().map_or(Ok(node.address), Err),
        None => {
            let name = targets
                .iter()
                .find(|target| target.id == *backend)
                .map_or("", |target| &target.name);
            Err((
                PathCause::BackendNotOnNode,
                format!(
                    "backend {name} is not at the address of a node, or shares its node with \
                     another; give each backend a node of its own, or set `forwarding: relay`"
                ),
            ))
        }
    };
    let slots = offer
        .slots
        .iter()
        .map(address_of)
        .collect::<Result<_, _>>()?;
    let keepers = offer
        .keepers
        .iter()
        .map(address_of)
        .collect::<Result<_, _>>()?;
    Ok((
        Choice {
            method: offer.method,
            slots,
            sticks: offer.sticks,
        },
        keepers,
    ))
}

impl NodeState<'_> {
    pub fn planned(&self, keepers: &[IpAddr], subnets: &[LinkAddress]) -> PlannedNode {
        PlannedNode {
            address: self.address,
            port: self.backend.as_ref().map(|backend| backend.address.port()),
            answers: matches!(self.reach, Reach::Answers { .. }),
            is_on_link: subnets.iter().any(|own| own.subnet_contains(self.address)),
            is_searched: !self.is_silent,
            can_accept: self.is_listening() && self.blocked_client.is_none(),
            keeps_clients: keepers.contains(&self.address),
        }
    }

    fn is_listening(&self) -> bool {
        self.reach == Reach::Answers { is_listening: true }
    }

    /// Why an eligible backend can't be reached directly.
    fn obstacle(&self) -> Option<RelayCause> {
        let name = &self.node.name;
        Some(match (self.is_listening(), self.is_connected) {
            // Its sticky clients must not be given to another for that moment.
            _ if self.reach == Reach::Unknown => (
                PathCause::Peer,
                format!("{name} has not answered a probe yet"),
            ),
            (false, false) => (
                PathCause::Peer,
                format!(
                    "{name} has no rules for direct forwarding, and is not on the peer channel; \
                     start kubeha-lb there"
                ),
            ),
            (false, true) => (
                PathCause::Blocked,
                format!(
                    "steered packets don't get through to {name} and back, though ordinary ones \
                     do; a switch or a hypervisor may filter source addresses, or a firewall \
                     may drop untracked packets on their way out, or probes in its raw table; \
                     let them through, or set `forwarding: relay`"
                ),
            ),
            (true, _) if self.lacks_gateway => (
                PathCause::Blocked,
                format!(
                    "{name} lacks a working gateway, so its replies would not reach clients in \
                     other networks; restore its default route, or drain its backend"
                ),
            ),
            (true, _) => {
                let (client, port) = (self.blocked_client?, self.backend.as_ref()?.address.port());
                (
                    PathCause::Blocked,
                    format!(
                        "the input firewall or the reverse-path filter on {name} drops clients \
                         such as {client} at port {port}; open that port to clients, or set \
                         `forwarding: relay`"
                    ),
                )
            }
        })
    }
}
