//! The peer channel, which starts with the first config that has a secret.

use std::net::IpAddr;

use tokio::sync::mpsc;

use crate::config::{Config, Identity, Node, Nodes, Secret};
use crate::model::{Alarm, Caller, Channel, NodeView, PeerStatus};
use crate::peers::{self, Listener, Message, PeerId, Peers};

pub(super) struct PeerChannel {
    identity: Identity,
    events: mpsc::Sender<peers::Event>,
    peers: Option<Peers>,
    is_on: bool,
}

impl PeerChannel {
    pub fn new(identity: Identity, events: mpsc::Sender<peers::Event>) -> Self {
        Self {
            identity,
            events,
            peers: None,
            is_on: false,
        }
    }

    /// On failure nothing has changed.
    pub fn configure(&mut self, config: &Config, secrets: Vec<Secret>) -> anyhow::Result<()> {
        let is_on = !secrets.is_empty() && self.identity.node.is_some();
        let (me, nodes) = (self.identity.name.clone(), config.nodes.clone());
        let settings = peers::Settings {
            me,
            nodes,
            port: config.peer_port,
            secrets,
        };
        if let Some(peers) = &self.peers {
            peers.reconfigure(settings);
        } else if is_on {
            let listener = Listener::bind(config.peer_port)?;
            self.peers = Some(Peers::start(listener, settings, self.events.clone()));
        }
        self.is_on = is_on;
        Ok(())
    }

    pub fn set_nodes(&self, nodes: &Nodes) {
        if let Some(peers) = &self.peers {
            peers.set_nodes(nodes.clone());
        }
    }

    pub fn discover(&self, address: IpAddr) {
        if let Some(peers) = &self.peers {
            peers.discover(address);
        }
    }

    pub fn is_on(&self) -> bool {
        self.is_on
    }

    pub fn connected(&self) -> impl Iterator<Item = PeerId> {
        self.peers.iter().flat_map(Peers::connected)
    }

    pub fn publish(&self, view: NodeView) {
        if let Some(peers) = &self.peers {
            peers.publish(view);
        }
    }

    pub fn send(&self, peer: &str, message: Message) {
        if let Some(peers) = &self.peers {
            peers.send(peer, message);
        }
    }

    pub fn broadcast(&self, message: Message) {
        if let Some(peers) = &self.peers {
            peers.broadcast(message);
        }
    }

    pub fn statuses(&self, config: &Config) -> Vec<PeerStatus> {
        let off = |node: &Node| PeerStatus {
            name: node.name.clone(),
            address: node.address.0,
            channel: Channel::Off,
            reason: None,
            clock_offset_seconds: None,
            auth_failures: 0,
            view: None,
        };
        match &self.peers {
            Some(peers) => peers.statuses(),
            None => self.identity.others(config).map(off).collect(),
        }
    }

    pub fn turned_away(&self) -> Vec<Caller> {
        self.peers.iter().flat_map(Peers::callers).collect()
    }

    pub fn alarms(&self) -> impl Iterator<Item = Alarm> {
        self.peers.iter().flat_map(Peers::alarms)
    }
}
