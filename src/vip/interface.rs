//! Which interface the VIP goes on, and from which address this node advertises.

use std::net::IpAddr;

use anyhow::{Context, bail};

use crate::config::{Config, Identity};
use crate::net::{Link, LinkAddress, Netlink, Readiness};

/// Where this node takes part in the election.
#[derive(Debug, Clone)]
pub struct Interface {
    pub address: IpAddr,
    pub link: Link,
    /// The address came with a subnet, so one without is only a copy of it.
    has_subnet: bool,
    wanted: Wanted,
}

/// What the config fixes. The rest follows the host.
#[derive(Debug, Clone)]
struct Wanted {
    vips: Vec<IpAddr>,
    name: Option<String>,
    address: Option<IpAddr>,
}

impl Interface {
    /// `None` where no VIP is configured.
    pub fn find(identity: &Identity, config: &Config) -> anyhow::Result<Option<Interface>> {
        if config.vip.is_empty() {
            return Ok(None);
        }
        let node = identity.node.as_ref();
        let name = node.and_then(|node| node.interface.clone());
        let wanted = Wanted {
            vips: config.vip_addresses(),
            name: name.or(config.interface.clone()),
            address: node.map(|node| node.address.0),
        };
        wanted.find(&Netlink::open()?, None).map(Some)
    }

    /// Where the node is now. The error says what the host lacks.
    pub(super) fn follow(&self, netlink: &Netlink) -> anyhow::Result<Interface> {
        self.wanted.find(netlink, Some(self))
    }
}

impl Wanted {
    fn find(&self, netlink: &Netlink, last: Option<&Interface>) -> anyhow::Result<Interface> {
        let named = self.name.as_deref().map(|name| netlink.link_named(name));
        let named = named.transpose()?;
        let known = self.address.or(last.map(|last| last.address));
        let carriers = known.map(|address| netlink.carriers(address)).transpose()?;
        let mut carriers = carriers.into_iter().flatten();
        let carrier = carriers.find(|(link, own)| named.is_some() || !is_copy(link, own, last));
        let (link, own) = match (carrier, self.address) {
            (Some((link, own)), _) => (named.unwrap_or(link), own),
            (None, None) => self.choose(netlink, named)?,
            (None, Some(address)) if last.is_some() => bail!(
                "this host has lost its address {address}; restore it, or correct `nodes` and restart"
            ),
            (None, Some(address)) => bail!(
                "this host lacks {address}, the address of this node; correct `nodes` or --node"
            ),
        };
        let address = own.ip;
        match own.readiness {
            Readiness::Usable => {}
            Readiness::Tentative => bail!(
                "the address {address} is still tentative; if that lasts, check the interface's cable"
            ),
            Readiness::Duplicate => bail!(
                "another host has this node's address {address}; remove it there, and add it here again"
            ),
        }
        Ok(Interface {
            address,
            link,
            has_subnet: own.has_subnet(),
            wanted: self.clone(),
        })
    }

    /// Without `nodes`, any address beside the first VIP will do.
    fn choose(
        &self,
        netlink: &Netlink,
        named: Option<Link>,
    ) -> anyhow::Result<(Link, LinkAddress)> {
        let vip = self.vips[0];
        let link = match named {
            Some(link) => link,
            None => netlink.link_in_subnet_of(&self.vips)?.with_context(|| {
                format!("no interface is in the subnet of {vip}; set `interface`, or list `nodes`")
            })?,
        };
        let mut own = netlink.addresses_on(&link)?;
        own.retain(|own| own.ip.is_ipv4() == vip.is_ipv4() && !self.vips.contains(&own.ip));
        // Another instance's VIP comes and goes.
        let rank = |own: &LinkAddress| {
            let is_far = !own.subnet_contains(vip);
            (own.is_lease(), is_far, own.readiness, own.is_secondary)
        };
        let best = own.into_iter().min_by_key(rank).with_context(|| {
            format!(
                "{} has no address of its own in the VIP's family; give it one, or change `interface`",
                link.name
            )
        })?;
        Ok((link, best))
    }
}

/// kube-proxy and LVS repeat addresses on `kube-ipvs0` and `lo`, where no client would find the VIP.
fn is_copy(link: &Link, own: &LinkAddress, last: Option<&Interface>) -> bool {
    match last {
        Some(last) if last.link.index == link.index => false,
        Some(last) => link.is_loopback || (!own.has_subnet() && (last.has_subnet || !link.up)),
        None => !own.has_subnet() && !link.up,
    }
}
