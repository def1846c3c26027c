//! Announces the VIP by ARP and neighbour discovery, and hears other hosts that speak for it.

use std::net::IpAddr;

use crate::election::{Event, Neighbour};
use crate::net::{self, Link, NeighbourSocket};

pub struct ArpAnnouncer {
    socket: NeighbourSocket,
    vips: Vec<IpAddr>,
    /// The nodes that the socket can name.
    nodes: Vec<IpAddr>,
}

impl ArpAnnouncer {
    pub fn open(link: &Link, vips: Vec<IpAddr>, nodes: &[IpAddr]) -> net::Result<Self> {
        let announcer = Self {
            socket: NeighbourSocket::open(link, &vips, nodes)?,
            vips,
            nodes: nodes.to_vec(),
        };
        // It learns the nodes' hardware addresses from this.
        announcer.probe();
        Ok(announcer)
    }

    /// With no descriptor to spare, the old list of nodes is better than no socket.
    pub fn set_nodes(&mut self, link: &Link, nodes: &[IpAddr]) {
        if self.nodes != nodes
            && let Ok(reopened) = Self::open(link, self.vips.clone(), nodes)
        {
            *self = reopened;
        }
    }

    /// Announcements and probes are repeated, so one that can't be sent is left at that.
    pub fn announce(&self) {
        let _ = self.socket.announce();
    }

    pub fn probe(&self) {
        let _ = self.socket.probe();
    }

    pub fn introduce(&self, own: IpAddr) {
        let _ = self.socket.introduce(own);
    }

    pub async fn recv(&self) -> Event {
        let packet = self.socket.recv().await;
        if let Some(address) = packet.introduces {
            return Event::Introduced(address);
        }
        Event::Arp {
            from: Neighbour {
                mac: packet.mac,
                node: packet.node,
            },
            is_announcement: packet.is_announcement,
        }
    }
}
