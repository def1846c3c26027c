//! What a node has found out about whether clients can reach the VIP and the nodes.
//!
//! Peers read these types, so each enumeration has a value for what a later release may add.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Reachability {
    /// What a backup gets when it dials the VIP.
    pub vip: VipAnswer,
    /// Whether each node's service port accepts this node's probes. One in doubt is left out.
    pub ports: BTreeMap<IpAddr, bool>,
    pub gateway: Gateway,
    /// Its interface has an address of its own in the VIP's subnet.
    pub is_in_subnet: bool,
    /// Whether a backup hears the holder's announcements. Absent until it can tell.
    pub hears_holder: Option<bool>,
    pub impairment: Option<Impairment>,
    /// The holder from which this node has taken the VIP by force.
    pub replaces: Option<IpAddr>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum VipAnswer {
    Served,
    /// Handshakes complete, but late: the holder's link is full.
    Slow,
    /// Handshakes complete and no backend answers, though one should.
    Unserved,
    /// Connections are dropped or refused.
    Silent,
    #[default]
    #[serde(other)]
    Unknown,
}

impl VipAnswer {
    pub fn is_good(self) -> bool {
        matches!(self, Self::Served | Self::Slow)
    }

    pub fn is_bad(self) -> bool {
        matches!(self, Self::Unserved | Self::Silent)
    }
}

/// The next hop of the default route.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Gateway {
    AnswersPing,
    /// It answers ARP or neighbour discovery, and no ping.
    AnswersArp,
    Silent,
    NoRoute,
    #[default]
    #[serde(other)]
    Unknown,
}

impl Gateway {
    pub fn works(self) -> bool {
        matches!(self, Self::AnswersPing | Self::AnswersArp)
    }
}

/// Why clients would be worse off with this node as the holder.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Impairment {
    PortClosed,
    OffLink,
    NoGateway,
    DropsLargePackets,
    /// The VIP did not answer while this node held it, and nothing shows why.
    Replaced,
    #[serde(other)]
    Unknown,
}

impl Impairment {
    /// A check shows it now, so the VIP would not stay.
    pub fn is_proven(self) -> bool {
        self != Self::Replaced
    }

    /// No client at all could reach the VIP on such a node.
    pub fn is_total(self) -> bool {
        matches!(self, Self::PortClosed | Self::OffLink)
    }
}

impl fmt::Display for Impairment {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::PortClosed => "its service port can't be reached",
            Self::OffLink => "its interface is not on the VIP's network",
            Self::NoGateway => "it has no default route, or its gateway does not answer it",
            Self::DropsLargePackets => "its link drops large packets",
            Self::Replaced => "the VIP did not answer when it last held it",
            Self::Unknown => "clients may not reach it",
        })
    }
}
