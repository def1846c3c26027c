//! Follows the interface as it goes down, away, back and elsewhere, and keeps sockets open on it meanwhile.

use std::net::IpAddr;

use tracing::info;

use super::Interface;
use super::announce::ArpAnnouncer;
use super::vrrp::Vrrp;
use crate::election::Event;
use crate::net::{self, Events, Link, Netlink};

/// What keepalived does for `track_interface`.
pub(super) struct Tracker {
    /// As it was last seen.
    pub interface: Interface,
    /// Absent while the interface is unusable.
    pub sockets: Option<Sockets>,
    /// The sockets have been opened anew, so what others know of the interface may be stale.
    pub has_changed: bool,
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
            changes: Events::open(&interface.link, interface.address)?,
            interface,
            sockets: None,
            has_changed: false,
            vips,
        })
    }

    /// Looks at the interface again. Returns what makes it unusable, if anything does.
    pub fn check(&mut self, nodes: &[IpAddr]) -> net::Result<Option<String>> {
        let sockets = self.sockets.take();
        let found = match self.interface.follow(&self.netlink) {
            Ok(found) => found,
            Err(lack) => {
                // An interface that goes down loses its IPv6 addresses, and that is the cause.
                let last = self.netlink.link_at(self.interface.link.index)?;
                let name = &self.interface.link.name;
                return Ok(Some(match last {
                    Some(link) if !link.up => down(&link),
                    Some(_) => lack.to_string(),
                    None => format!("{name} is gone, and {lack}"),
                }));
            }
        };
        let last = std::mem::replace(&mut self.interface, found);
        let Interface { address, link, .. } = &self.interface;
        let is_same = (last.address, &last.link) == (*address, link);
        if !is_same || sockets.is_none() {
            self.changes.turn_to(link, *address)?;
        }
        if (last.address, &last.link.name) != (*address, &link.name) {
            info!("this node is now at {address} on {}", link.name);
        }
        if !link.up {
            return Ok(Some(down(link)));
        }
        self.sockets = Some(match sockets {
            Some(mut sockets) if is_same => {
                sockets.arp.set_nodes(link, nodes);
                sockets
            }
            stale => {
                // Closing comes first, in case descriptors are short.
                drop(stale);
                self.has_changed = true;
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

fn down(link: &Link) -> String {
    format!("{} is down; bring it up, or check its cable", link.name)
}
