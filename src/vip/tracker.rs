//! Follows the interface as it goes down, away and back, and keeps sockets open on it meanwhile.

use std::net::IpAddr;

use super::Interface;
use super::announce::ArpAnnouncer;
use super::vrrp::Vrrp;
use crate::election::Event;
use crate::net::{self, Events, Netlink};

/// What keepalived does for `track_interface`.
pub(super) struct Tracker {
    /// As it was last seen.
    pub interface: Interface,
    /// Absent while the interface is unusable.
    pub sockets: Option<Sockets>,
    vips: Vec<IpAddr>,
    netlink: Netlink,
    changes: Events,
}

pub(super) struct Sockets {
    pub vrrp: Vrrp,
    pub arp: ArpAnnouncer,
}

pub(super) enum Received {
    Packet(Event),
    Change(net::Event),
}

impl Tracker {
    /// The sockets are opened by the first [`check`](Self::check).
    pub fn open(interface: Interface, vips: Vec<IpAddr>) -> net::Result<Self> {
        Ok(Self {
            netlink: Netlink::open()?,
            changes: Events::open(&interface.link)?,
            interface,
            sockets: None,
            vips,
        })
    }

    /// Looks at the interface again. Returns what makes it unusable, if anything does.
    pub fn check(&mut self, nodes: &[IpAddr]) -> net::Result<Option<String>> {
        let sockets = self.sockets.take();
        let Interface { address, link } = &mut self.interface;
        let before = (link.index, link.mac);
        *link = self.netlink.link_named(&link.name)?;
        if !link.up {
            let name = &link.name;
            return Ok(Some(format!(
                "{name} is down; bring it up, or check its cable"
            )));
        }
        if !self
            .netlink
            .addresses()?
            .iter()
            .any(|own| own.ip == *address)
        {
            return Ok(Some(format!(
                "this host has lost its address {address}; restore it, or correct `nodes` and restart"
            )));
        }
        self.sockets = Some(match sockets {
            Some(mut sockets) if before == (link.index, link.mac) => {
                sockets.arp.set_nodes(link, nodes);
                sockets
            }
            stale => {
                // Closing comes first, in case descriptors are short.
                drop(stale);
                Sockets {
                    vrrp: Vrrp::open(link, *address)?,
                    arp: ArpAnnouncer::open(link, self.vips.clone(), nodes)?,
                }
            }
        });
        Ok(None)
    }

    pub async fn recv(&self) -> Received {
        let Some(sockets) = &self.sockets else {
            return Received::Change(self.changes.recv().await);
        };
        tokio::select! {
            advert = sockets.vrrp.recv() => Received::Packet(advert),
            arp = sockets.arp.recv() => Received::Packet(arp),
            change = self.changes.recv() => Received::Change(change),
        }
    }
}
