//! The name of a table.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use crate::net::attributes::Attributes;

const PREFIX: &str = "kubeha_lb_";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(i32)]
pub enum Family {
    /// Both IP families. It has no `dup`.
    Inet = libc::NFPROTO_INET,
    Ip = libc::NFPROTO_IPV4,
    Ip6 = libc::NFPROTO_IPV6,
    Netdev = libc::NFPROTO_NETDEV,
}

impl Family {
    pub fn of(ip: IpAddr) -> Self {
        match ip {
            IpAddr::V4(_) => Self::Ip,
            IpAddr::V6(_) => Self::Ip6,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Table {
    pub family: Family,
    pub name: String,
}

impl Table {
    /// With a name such as `kubeha_lb_192_0_2_100_8443`, which lets several instances share a host.
    pub fn for_service(family: Family, service: SocketAddr) -> Self {
        let vip = service.ip().to_string().replace(['.', ':'], "_");
        let name = format!("{PREFIX}{vip}_{}", service.port());
        Self { family, name }
    }

    /// What it is named for, if it is one of ours.
    pub fn service(&self) -> Option<SocketAddr> {
        let (vip, port) = self.name.strip_prefix(PREFIX)?.rsplit_once('_')?;
        let with = |separator| vip.replace('_', separator).parse().ok();
        let vip = with(".").or_else(|| with(":"))?;
        Some(SocketAddr::new(vip, port.parse().ok()?))
    }

    pub(super) fn request(&self, kind: i32, flags: u16, attributes: Attributes) -> Vec<u8> {
        // Tables, chains, sets and rules all name their table in attribute 1.
        let mut all = Attributes::default().text(1, &self.name);
        all.0.extend(attributes.0);
        all.request(libc::NFNL_SUBSYS_NFTABLES, kind, flags, self.family as i32)
    }
}

/// As `nft` names it.
impl fmt::Display for Table {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let family = match self.family {
            Family::Inet => "inet",
            Family::Ip => "ip",
            Family::Ip6 => "ip6",
            Family::Netdev => "netdev",
        };
        write!(formatter, "{family} {}", self.name)
    }
}
