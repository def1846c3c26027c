//! What the election is told, and what it asks for.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use crate::model::{Capacity, Mac, Role};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Event {
    /// The deadline has come, and what was waiting in the sockets has been delivered.
    Timer,
    /// An advertisement that passed the screen.
    Advert {
        from: IpAddr,
        priority: u8,
        interval: Duration,
    },
    /// What a witness probe, started at `asked`, has found. Silence is not reported.
    Witness {
        asked: Instant,
        finding: Finding,
    },
    /// Another host spoke for the VIP by ARP or neighbour discovery. A kernel answers for as long
    /// as it has the address, but only a running daemon announces.
    Sighting {
        speaker: Speaker,
        is_announcement: bool,
    },
    /// Another node accepted a probe of its own address, or went on to answer it.
    NodeAnswers {
        address: IpAddr,
        serves: bool,
    },
    /// Something else deleted the VIP from this host.
    AddressLost,
    Capacity(Capacity),
    /// Why this node can't hold the VIP, or `None` once it can.
    Fitness(Option<Unfit>),
    PeerSpoke(IpAddr, Peer),
    /// `closed` means that its kernel ended the channel, as after a kill.
    PeerLost {
        address: IpAddr,
        closed: bool,
    },
    /// The holder asks this node to succeed it.
    TakeOver {
        from: IpAddr,
    },
    /// An operator wants the VIP off this node.
    StepDown,
    /// An operator wants the VIP on that node. Every node is told.
    MoveTo(IpAddr),
    Stop,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Finding {
    /// The TCP handshake completed. Another finding may follow.
    Connected,
    Served,
    Closed,
    Refused,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Speaker {
    pub mac: Mac,
    /// The node that has this hardware address, if any is known to.
    pub node: Option<IpAddr>,
}

/// What a node on the peer channel says of itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Peer {
    pub role: Role,
    pub priority: u8,
    pub leaving: bool,
    pub capacity: Capacity,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unfit {
    LinkDown,
    RelayStalled,
    KernelRefused,
}

/// Actions are carried out in order.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Advertise {
        priority: u8,
    },
    /// Add the VIP, or renew its lifetime.
    Lease,
    /// Reset this node's clients, then delete the VIP.
    Release,
    Announce,
    /// Ask by ARP or neighbour discovery who else has the VIP.
    SeekRivals,
    /// Start a witness probe of the VIP.
    Witness,
    /// Start a witness probe of another node's own address.
    WitnessNode(IpAddr),
    AskToTakeOver(IpAddr),
    /// Nobody took over, so this node keeps the VIP.
    ReportHandoverFailed,
    /// Another node held the VIP for a while, and may have moved what `notify.command` moves.
    ReportContestWon,
}
