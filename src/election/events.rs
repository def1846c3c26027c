//! What the election is told, and what it asks for.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Instant;

use super::Rejected;
use crate::config::Config;
use crate::model::{Advert, Capacity, Mac, Malformed, Role};

#[derive(Debug, Clone)]
pub enum Event {
    /// The deadline has come, and what was waiting in the sockets has been delivered.
    Timer,
    /// Comes once in every [`TICK`](super::timing::TICK), with the watchdog's verdict.
    Tick {
        is_relay_stalled: bool,
    },
    /// A VRRP packet from that address, whichever cluster it belongs to.
    Advert(IpAddr, Result<Advert, Malformed>),
    /// Another host spoke for the VIP by ARP or neighbour discovery. A kernel answers for as long
    /// as it has the address, but only a running daemon announces.
    Arp {
        from: Neighbour,
        is_announcement: bool,
    },
    /// What a witness probe of the VIP, started at `asked`, has found.
    VipProbed {
        asked: Instant,
        result: ProbeResult,
    },
    /// What a witness probe of another node's own address has found.
    NodeProbed(IpAddr, ProbeResult),
    /// The interface is usable while it is up and has this node's own address.
    InterfaceChecked {
        is_usable: bool,
    },
    /// The kernel refused this many of the VIPs.
    LeaseRefused {
        vips: usize,
    },
    /// Something else deleted the VIP from this host, or may have.
    AddressLost,
    Capacity(Capacity),
    Reload(Arc<Config>),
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

/// Silence is not reported.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ProbeResult {
    /// The TCP handshake completed. Another result may follow.
    Connected,
    Served,
    Closed,
    Refused,
}

/// Another host on the link.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Neighbour {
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

/// Actions are carried out in order. Where one has an outcome, the election is told of it before
/// the next is taken, because the outcome may call off the rest.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Action {
    Advertise(Advert, Recipients),
    /// Add the VIP, or renew its lifetime. The outcome of a failure is [`Event::LeaseRefused`].
    Lease,
    /// Reset this node's clients, then delete the VIP.
    Release,
    Announce,
    /// Ask by ARP or neighbour discovery who else has the VIP, and which node that is.
    ArpProbe,
    /// Start a witness probe of the VIP.
    Witness(SocketAddr),
    /// Start a witness probe of another node's own address.
    WitnessNode(SocketAddr),
    /// Look at the interface again, and listen on it for the nodes as they are now. The outcome is
    /// [`Event::InterfaceChecked`].
    CheckInterface,
    AskToTakeOver(IpAddr),
    ReportAdvertAccepted,
    ReportAdvertRejected(IpAddr, Rejected),
    /// The wait after a refused lease has ended.
    ReportBackOffOver,
    /// Nobody took over, so this node keeps the VIP.
    ReportHandoverFailed,
    /// Another node held the VIP for a while, and may have moved what `notify.command` moves.
    ReportContestWon,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Recipients {
    Multicast,
    Unicast(Arc<[IpAddr]>),
}
