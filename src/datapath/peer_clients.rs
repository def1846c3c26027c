//! The connections that other nodes serve, kept so that their clients can be reset.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use crate::model::{ClientConnection, ClientUpdate};

/// The most connections remembered for one peer. Past it, the others get no reset at a takeover.
const MAX_CLIENTS: usize = 500_000;
/// Past this many lists, those of lost peers are dropped.
const MAX_LISTS: usize = 128;

/// A list outlives its peer's channel, since that is when it is needed.
#[derive(Default)]
pub(super) struct PeerClients(HashMap<String, List>);

#[derive(Default)]
struct List {
    connections: HashSet<ClientConnection>,
    /// No update will follow, unless the peer comes back with a whole new list.
    is_final: bool,
}

impl PeerClients {
    pub fn learn(&mut self, peer: &str, update: ClientUpdate) {
        let list = self.0.entry(peer.to_owned()).or_default();
        list.is_final = false;
        let connections = &mut list.connections;
        if update.replace {
            connections.clear();
        }
        let room = MAX_CLIENTS.saturating_sub(connections.len());
        connections.extend(update.opened.into_iter().take(room));
        for connection in &update.closed {
            connections.remove(connection);
        }
        // Gives back what a storm took.
        if connections.len() < connections.capacity() / 8 {
            connections.shrink_to(connections.len() * 2);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.values().all(|list| list.connections.is_empty())
    }

    pub fn has(&self, peer: &str, connection: &ClientConnection) -> bool {
        self.0
            .get(peer)
            .is_some_and(|list| list.connections.contains(connection))
    }

    pub fn of(&self, peer: &str) -> impl Iterator<Item = ClientConnection> {
        self.0
            .get(peer)
            .into_iter()
            .flat_map(|list| list.connections.iter().copied())
    }

    pub fn forget(&mut self, peer: &str) {
        self.0.remove(peer);
    }

    pub fn retain(&mut self, is_kept: impl Fn(&str) -> bool) {
        self.0.retain(|peer, _| is_kept(peer));
    }

    pub fn on_peer_lost(&mut self, peer: &str) {
        if let Some(list) = self.0.get_mut(peer) {
            list.is_final = true;
        }
        if self.0.len() > MAX_LISTS {
            self.drop_final_lists();
        }
    }

    /// The connections to `vips` that other nodes had, which a takeover leaves hanging.
    pub fn take_over(&mut self, vips: &[IpAddr]) -> Vec<ClientConnection> {
        let all = self.0.values().flat_map(|list| &list.connections);
        let hanging = all
            .filter(|one| vips.contains(&one.service.ip()))
            .copied()
            .collect();
        self.drop_final_lists();
        hanging
    }

    fn drop_final_lists(&mut self) {
        self.0.retain(|_, list| !list.is_final);
    }
}
