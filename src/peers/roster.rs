//! Who is connected, who is not and why, and who was turned away.

use std::collections::{BTreeMap, VecDeque};
use std::mem::discriminant;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::warn;

use super::outbox::Outbox;
use super::wire::Hello;
use super::{Failure, PeerId, Settings};
use crate::config::Node;
use crate::model::{Alarm, AlarmKind, Caller, Channel, NodeView, PeerStatus};

/// Twice the most nodes that a config may have.
pub const MAX_PEERS: usize = 128;
pub const MAX_CALLERS: usize = 16;
const CALLERS_KEPT_FOR: Duration = Duration::from_secs(600);
/// A node with a wrong secret tries again well within this time.
const WRONG_SECRET_STANDS_FOR: Duration = Duration::from_secs(10);
const STRANGER_LOG_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Roster {
    connected: BTreeMap<String, Connected>,
    /// By the address in `nodes`, which is all that is known of a peer before a handshake.
    troubles: BTreeMap<IpAddr, Trouble>,
    /// Most recent first.
    rejections: VecDeque<Rejection>,
    stranger_logged: Option<Instant>,
}

struct Connected {
    instance: u32,
    /// The address that it has in its own config.
    address: IpAddr,
    /// The other end of the connection.
    remote: IpAddr,
    outbox: Arc<Outbox>,
    view: Option<NodeView>,
    clock_offset_seconds: Option<f64>,
}

impl Connected {
    fn is_at(&self, address: IpAddr) -> bool {
        self.address == address || self.remote == address
    }
}

#[derive(Default)]
struct Trouble {
    reason: Option<String>,
    /// The kinds of failure that were logged since it was last connected.
    logged: Vec<std::mem::Discriminant<Failure>>,
    auth_failures: u64,
    wrong_secret_at: Option<Instant>,
}

impl Trouble {
    fn has_wrong_secret(&self) -> bool {
        let at = self.wrong_secret_at;
        at.is_some_and(|at| at.elapsed() < WRONG_SECRET_STANDS_FOR)
    }
}

struct Rejection {
    address: IpAddr,
    failure: Failure,
    calls: u64,
    at: Instant,
}

impl Roster {
    pub fn has_room_for(&self, hello: &Hello) -> Result<(), Failure> {
        match self.connected.get(&hello.name) {
            Some(peer) if peer.instance == hello.instance => Err(Failure::Duplicate),
            // A node that restarted before its old connection timed out gets in on a later try.
            Some(peer) if Some(peer.address) == hello.address => Err(Failure::Duplicate),
            Some(_) => Err(Failure::NameTaken(hello.name.clone())),
            None if self.connected.len() >= MAX_PEERS => Err(Failure::Crowded),
            None => Ok(()),
        }
    }

    pub fn connect(&mut self, hello: &Hello, remote: IpAddr) -> Result<Arc<Outbox>, Failure> {
        self.has_room_for(hello)?;
        let peer = Connected {
            instance: hello.instance,
            address: hello.address_or(remote),
            remote,
            outbox: Arc::default(),
            view: None,
            clock_offset_seconds: None,
        };
        for (_, trouble) in self.troubles.iter_mut().filter(|(at, _)| peer.is_at(**at)) {
            *trouble = Trouble {
                auth_failures: trouble.auth_failures,
                ..Trouble::default()
            };
        }
        let outbox = peer.outbox.clone();
        self.connected.insert(hello.name.clone(), peer);
        Ok(outbox)
    }

    pub fn disconnect(&mut self, name: &str, reason: String) {
        let peer = self.connected.remove(name);
        if let Some(trouble) = peer.and_then(|peer| self.troubles.get_mut(&peer.address)) {
            trouble.reason = Some(reason);
        }
    }

    /// By name or by address, since either may have changed in the node's own config.
    pub fn is_connected(&self, node: &Node) -> bool {
        self.connected.contains_key(&node.name) || self.is_anyone_at(node.address.0)
    }

    pub fn is_anyone_at(&self, address: IpAddr) -> bool {
        self.connected.values().any(|peer| peer.is_at(address))
    }

    pub fn connected(&self) -> Vec<PeerId> {
        let id = |(name, peer): (&String, &Connected)| PeerId {
            name: name.clone(),
            address: peer.address,
        };
        self.connected.iter().map(id).collect()
    }

    pub fn outbox(&self, name: &str) -> Option<Arc<Outbox>> {
        self.connected.get(name).map(|peer| peer.outbox.clone())
    }

    pub fn outboxes(&self) -> impl Iterator<Item = &Outbox> {
        self.connected.values().map(|peer| &*peer.outbox)
    }

    pub fn set_view(&mut self, name: &str, view: NodeView) {
        if let Some(peer) = self.connected.get_mut(name) {
            peer.view = Some(view);
        }
    }

    pub fn set_clock_offset(&mut self, name: &str, seconds: f64) {
        if let Some(peer) = self.connected.get_mut(name) {
            peer.clock_offset_seconds = Some(seconds);
        }
    }

    /// Keeps a record for each listed node, and for no other.
    pub fn track(&mut self, settings: &Settings) {
        let mut old = std::mem::take(&mut self.troubles);
        let addresses = settings.others().map(|node| node.address.0);
        self.troubles = addresses
            .map(|address| (address, old.remove(&address).unwrap_or_default()))
            .collect();
    }

    pub fn failed(&mut self, node: &Node, failure: Failure) {
        let is_connected = self.is_connected(node);
        let Some(trouble) = self.troubles.get_mut(&node.address.0) else {
            return;
        };
        trouble.auth_failures += u64::from(failure == Failure::WrongSecret);
        if is_connected {
            return;
        }
        if failure == Failure::WrongSecret {
            trouble.wrong_secret_at = Some(Instant::now());
        }
        trouble.reason = Some(failure.to_string());
        // Both of these are what a simultaneous dial looks like.
        let is_routine = matches!(failure, Failure::Duplicate | Failure::Declined(_));
        if !is_routine && !trouble.logged.contains(&discriminant(&failure)) {
            trouble.logged.push(discriminant(&failure));
            warn!("no channel to peer {}: {failure}", node.name);
        }
    }

    pub fn turned_away(&mut self, address: IpAddr, failure: Failure, settings: &Settings) {
        let node = settings.others().find(|node| node.address.0 == address);
        if let (Some(node), Failure::WrongSecret) = (node, &failure) {
            return self.failed(node, failure);
        }
        let index = self.rejections.iter().position(|it| it.address == address);
        let earlier = index.and_then(|index| self.rejections.remove(index));
        let is_news = earlier.as_ref().is_none_or(|it| it.failure != failure);
        // Port scans and TCP checks are listed, but are not worth a log line.
        let is_notable = matches!(failure, Failure::WrongSecret | Failure::NameTaken(_));
        let logged = self.stranger_logged;
        if is_news && is_notable && logged.is_none_or(|at| at.elapsed() > STRANGER_LOG_INTERVAL) {
            self.stranger_logged = Some(Instant::now());
            warn!("turned away a call from {address} on the peer port: {failure}");
        }
        self.rejections.push_front(Rejection {
            address,
            failure,
            calls: earlier.map_or(0, |it| it.calls) + 1,
            at: Instant::now(),
        });
        self.rejections.truncate(MAX_CALLERS);
    }

    pub fn statuses(&self, settings: &Settings) -> Vec<PeerStatus> {
        let is_listed = |name: &str| settings.others().any(|node| node.name == name);
        let unlisted = self.connected.iter().filter(|(name, _)| !is_listed(name));
        let listed = settings.others().filter_map(|node| {
            match self.connected.get(&node.name) {
                Some(peer) => Some(self.status_when_up(&node.name, peer)),
                // It is shown under the name that it goes by.
                None if self.is_connected(node) => None,
                None => Some(self.status_when_down(node, settings)),
            }
        });
        listed
            .chain(unlisted.map(|(name, peer)| self.status_when_up(name, peer)))
            .collect()
    }

    fn status_when_up(&self, name: &str, peer: &Connected) -> PeerStatus {
        let trouble = self.troubles.get(&peer.address);
        PeerStatus {
            name: name.to_owned(),
            address: peer.address,
            channel: Channel::Up,
            reason: None,
            clock_offset_seconds: peer.clock_offset_seconds,
            auth_failures: trouble.map_or(0, |trouble| trouble.auth_failures),
            view: peer.view.clone(),
        }
    }

    fn status_when_down(&self, node: &Node, settings: &Settings) -> PeerStatus {
        let trouble = self.troubles.get(&node.address.0);
        let (channel, reason) = match trouble {
            _ if settings.secrets.is_empty() => (Channel::Off, Some(Failure::NoSecret.to_string())),
            Some(it) if it.has_wrong_secret() => {
                (Channel::Down, Some(Failure::WrongSecret.to_string()))
            }
            _ => (Channel::Down, trouble.and_then(|it| it.reason.clone())),
        };
        PeerStatus {
            name: node.name.clone(),
            address: node.address.0,
            channel,
            reason: Some(reason.unwrap_or_else(|| "it is being dialled".into())),
            clock_offset_seconds: None,
            auth_failures: trouble.map_or(0, |trouble| trouble.auth_failures),
            view: None,
        }
    }

    pub fn callers(&self) -> Vec<Caller> {
        let rejections = self.rejections.iter();
        rejections
            .filter(|it| it.at.elapsed() < CALLERS_KEPT_FOR)
            .map(|it| Caller {
                address: it.address,
                reason: it.failure.to_string(),
                calls: it.calls,
                seconds_ago: it.at.elapsed().as_secs(),
            })
            .collect()
    }

    /// One for each caller that is shut out because another host has its name.
    pub fn namesakes(&self) -> impl Iterator<Item = Alarm> {
        let is_namesake = |it: &&Rejection| {
            matches!(it.failure, Failure::NameTaken(_))
                && it.at.elapsed() < WRONG_SECRET_STANDS_FOR
                && !self.is_anyone_at(it.address)
        };
        self.rejections.iter().filter(is_namesake).map(|it| Alarm {
            kind: AlarmKind::JoinFailed,
            message: format!("the host at {} cannot join: {}", it.address, it.failure),
        })
    }

    pub fn alarms(&self, settings: &Settings) -> Vec<Alarm> {
        let nodes = settings.others().filter(|node| {
            let trouble = self.troubles.get(&node.address.0);
            trouble.is_some_and(Trouble::has_wrong_secret) && !self.is_connected(node)
        });
        let strangers = self.rejections.iter().filter(|it| {
            it.failure == Failure::WrongSecret
                && it.at.elapsed() < WRONG_SECRET_STANDS_FOR
                && !self.is_anyone_at(it.address)
        });
        nodes
            .map(|node| format!("peer {} ({})", node.name, node.address))
            .chain(strangers.map(|it| format!("{}, which is not in `nodes`", it.address)))
            .map(|who| Alarm {
                kind: AlarmKind::WrongSecret,
                message: format!("no channel to {who}: {}", Failure::WrongSecret),
            })
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_number_of_peers_is_bounded() {
        let mut roster = Roster::default();
        let mut connect = |index: usize| {
            let hello = Hello {
                name: format!("cp{index}"),
                address: None,
                instance: 1,
                clock: 0,
                proofs: Vec::new(),
                probe: false,
                farewell: false,
            };
            roster.connect(&hello, [192, 0, 2, 1].into()).err()
        };
        assert!((0..MAX_PEERS).all(|index| connect(index).is_none()));
        assert_eq!(connect(MAX_PEERS), Some(Failure::Crowded));
    }
}
