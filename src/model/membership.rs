//! What nodes with `nodes: auto` tell each other, and store, about who belongs.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

/// The latest that is known of one name. Of two records the greater wins, so the order of the
/// fields is part of the protocol.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MemberRecord {
    pub name: String,
    /// A Lamport clock: above every version that its writer had seen.
    pub version: u64,
    pub state: MemberState,
    pub address: IpAddr,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secondary_address: Option<IpAddr>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum MemberState {
    Member,
    /// One node has seen no sign of it for long. Another may know better.
    Expired,
    /// It was removed on purpose, so only its own return undoes that.
    Forgotten,
}
