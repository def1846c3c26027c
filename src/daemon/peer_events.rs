//! Passes what the peers say to the election, the pool and the data path.

use std::time::Instant;

use super::state::Daemon;
use crate::election::{self, Event};
use crate::model::Role;
use crate::peers::{self, Message, PeerId};

impl Daemon {
    pub(super) fn on_peer(&mut self, event: peers::Event) {
        match event {
            peers::Event::Up(peer) => self.on_peer_up(&peer),
            peers::Event::Down { peer, parting } => {
                let has_peers = self.channel.connected().next().is_some();
                self.api.pool.journal.set_enabled(has_peers);
                self.api.relay.on_peer_lost(&peer.name);
                self.turns.on_peer_lost(&peer.name, Instant::now());
                self.review_peers();
                self.tell_election(Event::PeerLost(peer.address, parting));
            }
            peers::Event::View(PeerId { name, address }, view) => {
                let ticket = view.turns.as_ref().and_then(|turns| turns.get(&name));
                (self.turns).on_peer_spoke(&name, ticket.copied(), Instant::now());
                let peer = election::Peer {
                    role: view.role,
                    priority: view.priority,
                    leaving: view.leaving,
                    capacity: view.capacity,
                    reachability: view.reachability.clone(),
                };
                self.tell_election(Event::PeerSpoke(address, peer));
                self.review_peers();
            }
            peers::Event::Message(sender, message) => self.on_message(&sender, message),
        }
    }

    pub(super) fn review_peers(&mut self) {
        self.api.set_peers(&self.channel.statuses(&self.config()));
        self.review_backends();
    }

    fn on_peer_up(&mut self, peer: &PeerId) {
        self.publish_view();
        self.channel
            .send(&peer.name, Message::Overrides(self.api.pool.overrides()));
        self.api.direct.welcome(&peer.name);
        self.api.pool.journal.set_enabled(true);
        // Only a node that takes the clients sends its stick table: a backup's may be stale.
        let takes_clients = self.role().is_none_or(|role| role == Role::Holder);
        for message in self.api.replication.snapshot(takes_clients) {
            self.channel.send(&peer.name, message);
        }
    }

    fn on_message(&mut self, sender: &PeerId, message: Message) {
        match message {
            Message::StickEntries(entries) => self.api.replication.learn_stick_entries(&entries),
            Message::Clients(update) => {
                self.api.replication.count_clients(&update);
                self.api.relay.learn_clients(&sender.name, update);
            }
            Message::Direct(message) => self.api.direct.on_message(&sender.name, message),
            Message::Overrides(theirs) => {
                let before = self.api.pool.overrides();
                if self.api.pool.merge_overrides(&theirs, Instant::now()) {
                    self.on_overrides_changed(&before);
                }
            }
            Message::CloseConnections { backend } => self.api.close_connections(&backend),
            Message::Rebalance => drop(self.api.pool.rebalance(Instant::now())),
            Message::TakeOver => self.tell_election(Event::TakeOver {
                from: sender.address,
            }),
            Message::StepDown { to: None } => self.tell_election(Event::StepDown),
            Message::StepDown { to: Some(name) } => {
                if let Some(address) = self.address_of(&name) {
                    self.tell_election(Event::MoveTo(address));
                }
            }
        }
    }
}
