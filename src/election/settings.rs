//! What follows for the election from the config and from the peers that are connected.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use super::Peer;
use crate::config::{CheckKind, Config, Identity};

/// RFC 9568 §6.1: this priority owns the address, and always preempts.
pub(super) const OWNER_PRIORITY: u8 = 255;
/// Advertised by a node that may be cut off. 0 would be a resignation.
pub(super) const LOWEST_PRIORITY: u8 = 1;

/// RFC 9568 §6.4.3: the higher priority wins, and then the higher address.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    pub priority: u8,
    pub address: IpAddr,
}

#[derive(Debug)]
pub(super) struct Settings {
    pub config: Arc<Config>,
    pub me: Rank,
    /// The other nodes, or `None` where none is listed or found and any sender is one. A
    /// connected peer counts even if `nodes` lacks it, as in a rollout.
    pub others: Option<Vec<Rank>>,
    /// The addresses in `others`.
    pub nodes: Arc<[IpAddr]>,
    /// What the witness dials: a VIP, of this node's own family if there is one.
    pub service: SocketAddr,
    pub interval: Duration,
    /// The delay before preempting, or `None` without preemption.
    pub preempt_after: Option<Duration>,
    /// How long a peer must have had a backend, and we none, before we hand over. Nodes notice
    /// the same outage up to a check's interval apart.
    pub no_backend_delay: Duration,
    /// How long `notify.command` may take to move the address, if there is one.
    pub notify_timeout: Option<Duration>,
    /// The service port is open at each node's own address, and not only at the VIP.
    pub listens_on_own_address: bool,
    /// At a node's own address, the service port may be its apiserver's.
    pub shares_port: bool,
    /// A backend is sure to answer a ClientHello.
    pub backends_speak_tls: bool,
}

impl Settings {
    pub fn new(
        identity: &Identity,
        address: IpAddr,
        config: Arc<Config>,
        peers: &BTreeMap<IpAddr, Peer>,
    ) -> Self {
        let others = identity
            .node
            .as_ref()
            .map(|_| others(identity, &config, peers))
            // Having found nobody is not being alone.
            .filter(|others| !(others.is_empty() && config.nodes.is_auto()));
        let vips = config.vip.iter();
        let nearest = vips.min_by_key(|vip| vip.ip.is_ipv4() != address.is_ipv4());
        let vip = nearest.expect("there is no election without a VIP").ip;
        let vrrp = &config.vrrp;
        Self {
            me: Rank {
                priority: identity.priority(&config),
                address,
            },
            nodes: others.iter().flatten().map(|other| other.address).collect(),
            others,
            service: SocketAddr::new(vip, config.port),
            interval: vrrp.advert_interval.0,
            preempt_after: vrrp.preempt.then_some(vrrp.preempt_delay.0),
            no_backend_delay: config.health_check.interval.0.max(Duration::from_secs(1)) * 2,
            notify_timeout: (!config.notify.command.is_empty()).then_some(config.notify.timeout.0),
            listens_on_own_address: config.listen_address.0.is_unspecified()
                && (address.is_ipv4() || config.listen_address.0.is_ipv6()),
            shares_port: (config.backends.iter()).any(|it| it.address.port == config.port),
            backends_speak_tls: config.health_check.kind == CheckKind::Https,
            config,
        }
    }
}

/// A listed node has the priority that the config gives it, whatever it says itself.
fn others(identity: &Identity, config: &Config, peers: &BTreeMap<IpAddr, Peer>) -> Vec<Rank> {
    let connected = peers
        .iter()
        .map(|(address, peer)| (*address, peer.priority));
    let mut priorities: BTreeMap<IpAddr, u8> = connected.collect();
    let listed = identity.others(config);
    priorities.extend(listed.map(|node| (node.address.0, config.priority_of(node))));
    let rank = |(address, priority)| Rank { priority, address };
    priorities.into_iter().map(rank).collect()
}
