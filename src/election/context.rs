//! What a node knows besides its role: its settings, its backends' state and its peers.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::isolation::Isolation;
use super::settings::{Rank, Settings};
use super::timing::STAGGER;
use super::{Neighbour, Peer};
use crate::config::{Config, Identity};
use crate::model::{Capacity, Role};

#[derive(Debug)]
pub(super) struct Context {
    identity: Identity,
    pub settings: Settings,
    /// `None` until the first checks finish.
    pub capacity: Option<Capacity>,
    pub capacity_since: Instant,
    /// What each connected peer last said.
    pub peers: BTreeMap<IpAddr, Peer>,
    pub isolation: Isolation,
    /// An operator has asked this node to step down.
    pub leaving: bool,
    /// A holder that must not be preempted: an operator chose it, or it can't hear us.
    pub spared: Option<IpAddr>,
}

impl Context {
    pub fn new(now: Instant, identity: Identity, address: IpAddr, config: Arc<Config>) -> Self {
        Self {
            settings: Settings::new(&identity, address, config, &BTreeMap::new()),
            identity,
            capacity: None,
            capacity_since: now,
            peers: BTreeMap::new(),
            isolation: Isolation::default(),
            leaving: false,
            spared: None,
        }
    }

    pub fn configure(&mut self, config: Arc<Config>) {
        let address = self.settings.me.address;
        self.settings = Settings::new(&self.identity, address, config, &self.peers);
    }

    /// Call it when `peer` has spoken or gone. Returns whether the set of nodes has changed.
    pub fn update_membership(&mut self, peer: IpAddr) -> bool {
        let config = &self.settings.config;
        if config.nodes.iter().any(|node| node.address.0 == peer) {
            return false;
        }
        let before = self.settings.nodes.clone();
        self.configure(config.clone());
        self.settings.nodes != before
    }

    /// The rank that this node advertises. With preemption the operator wants priorities to
    /// decide, and a lowered one would invite it.
    pub fn rank(&self, now: Instant) -> Rank {
        let me = self.settings.me;
        match self.isolation.applies(now) && self.settings.preempt_after.is_none() {
            true => Rank { priority: 1, ..me },
            false => me,
        }
    }

    pub fn lacks_backend(&self) -> bool {
        self.capacity == Some(Capacity::None)
    }

    pub fn is_alone(&self) -> bool {
        self.settings.others.as_ref().is_some_and(Vec::is_empty) && self.peers.is_empty()
    }

    /// RFC 9568 §6.1, and RFC 3768 §6.1 for version 2, whose skew doesn't scale.
    pub fn skew(&self, priority: u8, interval: Duration) -> Duration {
        let unit = match self.settings.config.vrrp.version {
            2 => interval.min(Duration::from_secs(1)),
            _ => interval,
        };
        unit * (256 - u32::from(priority)) / 256
    }

    /// How long after the first backup in line this one claims.
    pub fn stagger(&self, holder: Option<IpAddr>) -> Duration {
        let me = self.settings.me;
        let by_rank = match &self.settings.others {
            Some(others) => {
                let ahead = |other: &&Rank| **other > me && Some(other.address) != holder;
                STAGGER * others.iter().filter(ahead).count() as u32
            }
            // With no list to rank by, the address's last bits part equal priorities.
            None => STAGGER * (15 - u32::from(last_byte(me.address) % 16)) / 8,
        };
        let better_placed = |address: &IpAddr| Some(*address) != holder;
        let would_serve_worse =
            self.lacks_backend() && self.peers_with_backend().any(better_placed);
        by_rank + self.round() * (u32::from(would_serve_worse) + u32::from(self.leaving))
    }

    pub fn longest_stagger(&self) -> Duration {
        self.round() * 3
    }

    /// The time in which every node has had its turn.
    fn round(&self) -> Duration {
        STAGGER
            * self
                .settings
                .others
                .as_ref()
                .map_or(3, |others| others.len() as u32 + 1)
    }

    pub fn peers_with_backend(&self) -> impl Iterator<Item = &IpAddr> {
        let serves = |peer: &Peer| peer.role != Role::Fault && peer.capacity > Capacity::None;
        self.peers
            .iter()
            .filter(move |(_, peer)| serves(peer))
            .map(|(address, _)| address)
    }

    /// The peers that could take over, best first.
    pub fn successors(&self) -> Vec<IpAddr> {
        let mut fit: Vec<_> = self
            .peers
            .iter()
            .filter(|(_, peer)| peer.role != Role::Fault)
            .collect();
        fit.sort_by_key(|(address, peer)| {
            let answers = peer.capacity > Capacity::None;
            Reverse((
                answers,
                !peer.leaving,
                peer.capacity,
                peer.priority,
                **address,
            ))
        });
        fit.into_iter().map(|(address, _)| *address).collect()
    }

    /// Whether `neighbour` outranks this node, or `None` if it is not one of the cluster.
    pub fn is_outranked_by(&self, neighbour: Neighbour) -> Option<bool> {
        let Some(others) = &self.settings.others else {
            // Any sender may be a node, and none has a known rank.
            return Some(false);
        };
        let address = neighbour.node?;
        let told = self.peers.get(&address).map(|peer| peer.priority);
        let listed = others.iter().find(|other| other.address == address);
        let priority = told.or(listed.map(|other| other.priority))?;
        Some(Rank { priority, address } > self.settings.me)
    }
}

fn last_byte(address: IpAddr) -> u8 {
    match address {
        IpAddr::V4(v4) => v4.octets()[3],
        IpAddr::V6(v6) => v6.octets()[15],
    }
}
