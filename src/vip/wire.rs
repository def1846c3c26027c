//! The interface and the sockets on it, followed as it goes down, away and back.

use std::io::ErrorKind;
use std::net::IpAddr;

use super::Interface;
use crate::config::Vip;
use crate::election::timing::LEASE;
use crate::net::{
    self, Advert, Events, Link, Malformed, NeighbourSocket, Netlink, Sighting, VrrpSocket,
};

pub(super) struct Wire {
    pub address: IpAddr,
    /// As it was last seen.
    pub link: Link,
    vips: Vec<Vip>,
    netlink: Netlink,
    events: Events,
    /// Absent while the interface is unusable.
    sockets: Option<Sockets>,
}

struct Sockets {
    vrrp: VrrpSocket,
    neighbours: NeighbourSocket,
    nodes: Vec<IpAddr>,
}

pub(super) enum Heard {
    Advert(IpAddr, Result<Advert, Malformed>),
    Sighting(Sighting),
    Kernel(net::Event),
}

impl Wire {
    pub fn open(interface: Interface, vips: Vec<Vip>) -> net::Result<Self> {
        let (netlink, events) = (Netlink::open()?, Events::open(&interface.link)?);
        Ok(Self {
            address: interface.address,
            link: interface.link,
            vips,
            netlink,
            events,
            sockets: None,
        })
    }

    /// Looks at the interface again. Returns what makes it unusable, if anything does.
    pub fn refresh(&mut self, nodes: &[IpAddr]) -> net::Result<Option<String>> {
        let sockets = self.sockets.take();
        let link = self.netlink.link_named(&self.link.name)?;
        let is_same = (link.index, link.mac) == (self.link.index, self.link.mac);
        self.link = link;
        if !self.link.up {
            return Ok(Some(format!(
                "{} is down; bring it up, or check its cable",
                self.link.name
            )));
        }
        if !self
            .netlink
            .addresses()?
            .iter()
            .any(|own| own.ip == self.address)
        {
            return Ok(Some(format!(
                "this host has lost its address {}; restore it, or correct `nodes` and restart",
                self.address
            )));
        }
        let (vrrp, known) = match sockets.filter(|_| is_same) {
            Some(Sockets {
                vrrp,
                neighbours,
                nodes,
            }) => (vrrp, Some((neighbours, nodes))),
            None => (VrrpSocket::open(&self.link, self.address)?, None),
        };
        let (neighbours, nodes) = match known {
            Some(known) if known.1 == nodes => known,
            // With no descriptor to spare, the old list of nodes is better than no socket.
            known => match self.open_neighbours(nodes) {
                Ok(neighbours) => (neighbours, nodes.to_vec()),
                Err(error) => known.ok_or(error)?,
            },
        };
        self.sockets = Some(Sockets {
            vrrp,
            neighbours,
            nodes,
        });
        Ok(None)
    }

    fn open_neighbours(&self, nodes: &[IpAddr]) -> net::Result<NeighbourSocket> {
        let vips: Vec<IpAddr> = self.vips.iter().map(|vip| vip.ip).collect();
        let neighbours = NeighbourSocket::open(&self.link, &vips, nodes)?;
        // It learns the nodes' hardware addresses from this.
        let _ = neighbours.probe();
        Ok(neighbours)
    }

    pub async fn hear(&self) -> Heard {
        let Some(sockets) = &self.sockets else {
            return Heard::Kernel(self.events.recv().await);
        };
        tokio::select! {
            (sender, advert) = sockets.vrrp.recv() => Heard::Advert(sender, advert),
            sighting = sockets.neighbours.recv() => Heard::Sighting(sighting),
            event = self.events.recv() => Heard::Kernel(event),
        }
    }

    pub fn waiting_advert(&self) -> Option<Heard> {
        let (sender, advert) = self.sockets.as_ref()?.vrrp.try_recv()?;
        Some(Heard::Advert(sender, advert))
    }

    /// Returns a failure only if this host forbade the packet: others come from dead peers.
    pub fn advertise(&self, advert: &Advert, recipients: &[IpAddr]) -> Option<net::Error> {
        let vrrp = &self.sockets.as_ref()?.vrrp;
        let failures: Vec<_> = recipients
            .iter()
            .filter_map(|to| vrrp.send(advert, *to).err())
            .collect();
        failures.into_iter().find(|error| {
            matches!(error, net::Error::System { cause, .. } if cause.kind() == ErrorKind::PermissionDenied)
        })
    }

    /// Announcements and probes are repeated, so one that can't be sent is left at that.
    pub fn announce(&self) {
        self.sockets
            .iter()
            .for_each(|sockets| drop(sockets.neighbours.announce()));
    }

    pub fn seek_rivals(&self) {
        self.sockets
            .iter()
            .for_each(|sockets| drop(sockets.neighbours.probe()));
    }

    /// Returns the failure of each VIP that could not be added.
    pub fn lease(&self) -> Vec<net::Error> {
        self.vips
            .iter()
            .filter_map(|vip| self.netlink.lease(&self.link, *vip, LEASE).err())
            .collect()
    }

    /// Returns whether any VIP was there.
    pub fn release(&self) -> net::Result<bool> {
        let outcomes: Vec<_> = self
            .vips
            .iter()
            .map(|vip| self.netlink.release(*vip))
            .collect();
        outcomes
            .into_iter()
            .try_fold(false, |any, outcome| Ok(any | outcome?))
    }
}
