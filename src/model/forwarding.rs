//! Which data path new connections take, and what nodes tell each other about the direct one.

use std::fmt;
use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ClientConnection, ClientUpdate};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Forwarding {
    #[default]
    Relay,
    Direct,
}

impl fmt::Display for Forwarding {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(match self {
            Self::Relay => "relay",
            Self::Direct => "direct",
        })
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ForwardingStatus {
    pub configured: Forwarding,
    /// The path that this node gives new connections now.
    pub path: Forwarding,
    pub cause: PathCause,
    /// The cause in words, with the fix if there is one. It completes "because …".
    pub reason: String,
    /// Open connections that this node counts and does not relay.
    pub direct_connections: u64,
}

impl Default for ForwardingStatus {
    fn default() -> Self {
        Self {
            configured: Forwarding::Relay,
            path: Forwarding::Relay,
            cause: PathCause::Configured,
            reason: "`forwarding` is `relay`".into(),
            direct_connections: 0,
        }
    }
}

/// Why new connections take the path that they do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PathCause {
    /// It is the configured path.
    Configured,
    /// Another setting needs the relay.
    Settings,
    /// This host's kernel refuses the rules.
    Kernel,
    /// Another node does not run direct forwarding.
    Peer,
    /// A backend in use is not one node's own apiserver.
    BackendNotOnNode,
    /// No apiserver on a node is known to listen.
    NoBackend,
    /// A switch or a firewall drops steered packets.
    Blocked,
}

impl PathCause {
    pub const ALL: [Self; 7] = [
        Self::Configured,
        Self::Settings,
        Self::Kernel,
        Self::Peer,
        Self::BackendNotOnNode,
        Self::NoBackend,
        Self::Blocked,
    ];
}

/// What a node that runs direct forwarding says of it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DirectView {
    /// A few of the clients whose steered SYNs its input firewall drops.
    pub blocked_clients: Vec<IpAddr>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum DirectMessage {
    /// The direct connections that the sender serves.
    Clients(ClientUpdate),
    /// The holder gets packets for these, and knows no owner.
    Query(Vec<ClientConnection>),
    /// Those of a query that the sender does not have.
    Denial(Vec<ClientConnection>),
}
