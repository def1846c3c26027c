//! The VIPs as addresses of this host, which the kernel removes unless they are renewed.

use std::net::IpAddr;

use crate::config::Vip;
use crate::election::timing::LEASE;
use crate::net::{self, Link, Netlink};

pub(super) struct Lease {
    vips: Vec<Vip>,
    netlink: Netlink,
    /// Direct forwarding needs it. After a change, the other form of the address expires.
    pub is_secondary: bool,
}

impl Lease {
    pub fn open(vips: Vec<Vip>) -> net::Result<Self> {
        let netlink = Netlink::open()?;
        Ok(Self {
            vips,
            netlink,
            is_secondary: false,
        })
    }

    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.vips.iter().map(|vip| vip.ip)
    }

    /// Adds or renews each VIP, and returns the failures.
    pub fn renew(&self, link: &Link) -> Vec<net::Error> {
        let renew = |vip: &Vip| match self.is_secondary {
            true => self.netlink.lease_as_secondary(link, *vip, LEASE).err(),
            false => self.netlink.lease(link, *vip, LEASE).err(),
        };
        self.vips.iter().filter_map(renew).collect()
    }

    pub fn is_on(&self, link: &Link, vip: IpAddr) -> bool {
        self.netlink
            .addresses_on(link)
            .is_ok_and(|all| all.iter().any(|own| own.ip == vip))
    }

    /// Tries every VIP, and returns whether any was there.
    pub fn release(&self, link: &Link) -> net::Result<bool> {
        let release = |vip: &Vip| self.netlink.release(link, *vip);
        let outcomes: Vec<_> = self.vips.iter().map(release).collect();
        outcomes
            .into_iter()
            .try_fold(false, |any, outcome| Ok(any | outcome?))
    }
}
