//! Keeps the running config in step with the members that `nodes: auto` finds.

use std::sync::Arc;
use std::time::Instant;

use tracing::info;

use super::members::Members;
use super::state::Daemon;
use crate::config::Node;
use crate::model::{BackendStatus, Channel, Health, Outcome, PeerStatus};
use crate::peers::membership::Kept;
use crate::peers::{self, Message};

impl Daemon {
    /// Call it before anything else learns of the event: stick entries and drain states are for
    /// backends that a new node has yet to hear of.
    pub(super) fn tell_members(&mut self, event: &peers::Event) {
        let Some(Members { membership, .. }) = &mut self.members else {
            return;
        };
        let now = Instant::now();
        match event {
            peers::Event::Up(peer) => {
                membership.on_connected(now, &peer.name, peer.address);
                (self.channel).send(&peer.name, Message::Members(membership.records()));
            }
            peers::Event::Down { peer, .. } => membership.on_disconnected(&peer.name),
            peers::Event::Farewell(peer) => membership.on_farewell(now, &peer.name, peer.address),
            peers::Event::Message(_, Message::Members(records)) => {
                membership.merge(now, records.clone());
            }
            _ => return,
        }
        self.follow_members();
    }

    pub(super) fn review_members(&mut self) {
        let Some(members) = &mut self.members else {
            return;
        };
        let now = Instant::now();
        let backends = self.api.pool.backend_statuses(now);
        let running = backends.iter().filter(|backend| is_running(backend));
        let addresses = running.filter_map(|backend| Some(backend.resolved?.ip()));
        (members.membership).on_tick(now, &addresses.collect::<Vec<_>>());
        self.follow_members();
    }

    pub(super) fn forget(&mut self, name: &str) -> Outcome {
        let Some(members) = &mut self.members else {
            return Err(format!(
                "only a cluster with `nodes: auto` has members to forget; remove {name} from `nodes`"
            ));
        };
        match members.membership.forget(Instant::now(), name) {
            Ok(()) => {
                self.follow_members();
                Ok(format!("forgot {name} {}", self.reach()))
            }
            Err(Kept::Running) => Err(format!(
                "kubeha-lb is running on {name}, so it would join again; run `kubeha-lb uninstall` \
                 there, or stop it first"
            )),
            Err(Kept::Unknown) => {
                let members = members.membership.members();
                let names: Vec<&str> = members.iter().map(|node| node.name.as_str()).collect();
                Err(format!(
                    "no member is named {name}; the members are {}",
                    names.join(", ")
                ))
            }
        }
    }

    /// Adds the way out for a member that will not return.
    pub(super) fn advise_on_members(&self, peers: &mut [PeerStatus]) {
        let is_lost =
            |peer: &&mut PeerStatus| self.members.is_some() && peer.channel == Channel::Down;
        for peer in peers.iter_mut().filter(is_lost) {
            if let Some(reason) = &mut peer.reason {
                *reason += &format!("; if it has left, run `kubeha-lb forget {}`", peer.name);
            }
        }
    }

    fn follow_members(&mut self) {
        let running = self.config();
        let Some(members) = &mut self.members else {
            return;
        };
        let now = members.membership.members();
        let has_news = members.membership.take_news();
        if has_news {
            (self.channel).broadcast(Message::Members(members.membership.records()));
            members.store(running.vip_addresses());
        }
        if now == *running.nodes {
            return;
        }
        log_changes(&running.nodes, &now);
        let config = Arc::new(Members::fill(self.members.as_ref(), &self.written));
        self.channel.set_nodes(&config.nodes);
        self.apply(config);
    }
}

/// A refused connection is `NotReady` too, but shows only the host.
fn is_running(apiserver: &BackendStatus) -> bool {
    match apiserver.health {
        Health::Ready => true,
        Health::NotReady => !apiserver.check.code.starts_with("L4"),
        Health::Unchecked | Health::Silent => false,
    }
}

fn log_changes(before: &[Node], now: &[Node]) {
    let is_among = |nodes: &[Node], node: &Node| {
        (nodes.iter()).any(|it| it.name == node.name && it.address == node.address)
    };
    for node in before.iter().filter(|node| !is_among(now, node)) {
        info!("{} ({}) is no longer a member", node.name, node.address);
    }
    for node in now.iter().filter(|node| !is_among(before, node)) {
        info!("{} ({}) is now a member", node.name, node.address);
    }
}
