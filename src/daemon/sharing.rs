//! What this node gives its peers and keeps for them, so that a successor has what it needs.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::IpAddr;

use ring::digest::{SHA256, digest};
use tokio::sync::mpsc;

use crate::config::Identity;
use crate::config::{Config, Node, Secret};
use crate::datapath::relay::Proxy;
use crate::model::{
    Alarm, AlarmKind, Caller, Channel, ClientConnection, NodeView, PeerStatus, StickEntry,
};
use crate::peers::{self, Listener, MAX_PEERS, Message, Peers};
use crate::sys;

/// The most connections remembered for one peer. Past it, the others get no reset at a takeover.
const MAX_CLIENTS: usize = 500_000;
/// After this many entries have passed through, the heap is worth trimming.
const BULK: usize = 1000;

pub(super) struct Sharing {
    identity: Identity,
    proxy: Proxy,
    events: mpsc::Sender<peers::Event>,
    /// Started by the first config that has a secret.
    peers: Option<Peers>,
    is_on: bool,
    connected: HashMap<String, IpAddr>,
    /// Each peer's clients. A list outlives its channel, since that is when it is needed.
    clients: HashMap<String, HashSet<ClientConnection>>,
    digests: BTreeMap<String, String>,
    churn: usize,
    churn_at_last_tidy: usize,
}

impl Sharing {
    pub fn new(identity: Identity, proxy: Proxy, events: mpsc::Sender<peers::Event>) -> Self {
        Self {
            identity,
            proxy,
            events,
            peers: None,
            is_on: false,
            connected: HashMap::new(),
            clients: HashMap::new(),
            digests: BTreeMap::new(),
            churn: 0,
            churn_at_last_tidy: 0,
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
        (self.is_on, self.digests) = (is_on, digests(config));
        Ok(())
    }

    pub fn is_on(&self) -> bool {
        self.is_on
    }

    pub fn digests(&self) -> &BTreeMap<String, String> {
        &self.digests
    }

    pub fn address_of(&self, name: &str) -> Option<IpAddr> {
        self.connected.get(name).copied()
    }

    pub fn name_of(&self, address: IpAddr) -> Option<&str> {
        let peer = self
            .connected
            .iter()
            .find(|(_, theirs)| **theirs == address);
        peer.map(|(name, _)| name.as_str())
    }

    pub fn publish(&self, view: NodeView) {
        if let Some(peers) = &self.peers {
            peers.publish(view);
        }
    }

    pub fn send(&self, name: &str, message: Message) {
        if let Some(peers) = &self.peers {
            peers.send(name, message);
        }
    }

    pub fn broadcast(&self, message: Message) {
        if let Some(peers) = &self.peers {
            peers.broadcast(message);
        }
    }

    pub fn ask_to_take_over(&self, address: IpAddr) {
        if let Some(name) = self.name_of(address) {
            self.send(name, Message::TakeOver);
        }
    }

    /// Only a node that takes the clients sends its stick table: a backup's may be stale.
    pub fn welcome(&mut self, name: String, takes_clients: bool) {
        let statuses = self.peers.as_ref().map(Peers::statuses).unwrap_or_default();
        let Some(status) = statuses.iter().find(|peer| peer.name == name) else {
            return;
        };
        self.proxy.set_journalling(true);
        let clients = self.all_clients();
        self.send(&name, clients);
        if takes_clients {
            let stuck = self.all_stuck();
            self.send(&name, stuck);
        }
        self.connected.insert(name, status.address);
    }

    /// Returns the address that the peer had.
    pub fn farewell(&mut self, name: &str) -> Option<IpAddr> {
        let address = self.connected.remove(name);
        self.proxy.set_journalling(!self.connected.is_empty());
        if self.clients.len() > MAX_PEERS {
            self.forget_departed();
        }
        address
    }

    pub fn share_changes(&mut self) {
        let changes = self.proxy.take_changes();
        if changes.overflowed {
            for message in [self.all_clients(), self.all_stuck()] {
                self.broadcast(message);
            }
            return;
        }
        self.churn += changes.opened.len() + changes.closed.len();
        if !changes.stuck.is_empty() {
            self.broadcast(Message::Stuck(changes.stuck));
        }
        if !changes.opened.is_empty() || !changes.closed.is_empty() {
            self.broadcast(Message::Clients {
                replace: false,
                opened: changes.opened,
                closed: changes.closed,
            });
        }
    }

    fn all_clients(&mut self) -> Message {
        let opened = self.proxy.client_connections();
        self.churn += opened.len();
        Message::Clients {
            replace: true,
            opened,
            closed: Vec::new(),
        }
    }

    fn all_stuck(&mut self) -> Message {
        let entries = self.proxy.stick_entries();
        self.churn += entries.len();
        Message::Stuck(entries)
    }

    pub fn learn_stuck(&mut self, entries: Vec<StickEntry>) {
        self.churn += entries.len();
        self.proxy.learn_stick_entries(entries);
    }

    pub fn learn_clients(
        &mut self,
        peer: &str,
        replace: bool,
        opened: Vec<ClientConnection>,
        closed: Vec<ClientConnection>,
    ) {
        self.churn += opened.len() + closed.len();
        let clients = self.clients.entry(peer.to_owned()).or_default();
        if replace {
            clients.clear();
        }
        let room = MAX_CLIENTS.saturating_sub(clients.len());
        clients.extend(opened.into_iter().take(room));
        for connection in &closed {
            clients.remove(connection);
        }
    }

    /// The connections to `vips` that other nodes had, which a takeover leaves hanging.
    pub fn orphans(&mut self, vips: &[IpAddr]) -> Vec<ClientConnection> {
        let all = self.clients.values().flatten();
        let orphans = all
            .filter(|one| vips.contains(&one.service.ip()))
            .copied()
            .collect();
        self.forget_departed();
        orphans
    }

    fn forget_departed(&mut self) {
        self.clients
            .retain(|name, _| self.connected.contains_key(name));
    }

    /// Gives memory back once a storm has passed.
    pub fn tidy(&mut self) {
        if self.churn >= BULK && self.churn - self.churn_at_last_tidy < BULK / 10 {
            self.clients.values_mut().for_each(HashSet::shrink_to_fit);
            sys::release_free_memory();
            self.churn = 0;
        }
        self.churn_at_last_tidy = self.churn;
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

    pub fn alarms(&self, statuses: &[PeerStatus]) -> Vec<Alarm> {
        let differences = statuses.iter().filter_map(|peer| {
            // Another release may have other settings, and so other digests.
            let view = peer
                .view
                .as_ref()
                .filter(|view| view.version == env!("CARGO_PKG_VERSION"))?;
            let all = self.digests.keys().chain(
                view.config
                    .keys()
                    .filter(|key| !self.digests.contains_key(*key)),
            );
            let keys: Vec<&str> = all
                .filter(|key| self.digests.get(*key) != view.config.get(*key))
                .map(String::as_str)
                .collect();
            let message = format!(
                "{} has other values for `{}`; give every node the same file",
                peer.name,
                keys.join("`, `")
            );
            (!keys.is_empty()).then_some(Alarm {
                kind: AlarmKind::ConfigDiffers,
                message,
            })
        });
        self.peers
            .iter()
            .flat_map(Peers::alarms)
            .chain(differences)
            .collect()
    }
}

/// A short digest of each top-level setting. Secrets are masked first.
fn digests(config: &Config) -> BTreeMap<String, String> {
    let mut settings = config.to_masked_json();
    // A path on this host is nobody else's concern.
    settings["admin"]["socket"].take();
    let hex = |value: &serde_json::Value| {
        let sum = digest(&SHA256, value.to_string().as_bytes());
        sum.as_ref()[..6]
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect()
    };
    let entries = settings.as_object().into_iter().flatten();
    entries
        .map(|(key, value)| (key.clone(), hex(value)))
        .collect()
}
