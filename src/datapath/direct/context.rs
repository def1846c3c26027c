//! What the forwarders of both IP families work with.

use std::collections::HashSet;
use std::sync::Arc;

use super::resets::Resets;
use super::settings::{Node, Peer, Settings};
use crate::datapath::peer_clients::PeerClients;
use crate::model::ClientConnection;
use crate::net::SegmentSender;
use crate::net::conntrack::{Conntrack, TcpState};
use crate::pool::Pool;

pub struct Context {
    pub pool: Arc<Pool>,
    pub settings: Settings,
    pub peers: Vec<Peer>,
    /// From the settings and the peers. This node is first.
    pub nodes: Vec<Node>,
    pub peer_clients: PeerClients,
    pub is_holder: bool,
    pub sender: SegmentSender,
    pub conntrack: Arc<Conntrack>,
    pub resets: Resets,
    /// Connections to ask the peers about.
    pub queries: Vec<ClientConnection>,
    /// How many of other nodes' connections have been reset.
    pub clients_reset: u64,
}

impl Context {
    /// Those of `connections` that conntrack doesn't have open here. In doubt, none.
    pub fn deny(&self, mut connections: Vec<ClientConnection>) -> Vec<ClientConnection> {
        let Ok(entries) = self.conntrack.get(&connections) else {
            return Vec::new();
        };
        let present: HashSet<_> = entries
            .iter()
            .filter(|entry| !matches!(entry.state, Some(TcpState::Closed | TcpState::Reset)))
            .map(|entry| entry.connection)
            .collect();
        connections.retain(|one| !present.contains(one));
        connections
    }

    pub fn peer(&self, node: &Node) -> Option<&Peer> {
        self.peers.iter().find(|peer| peer.name == node.name)
    }
}
