//! Which interface the VIP goes on, and from which address this node advertises.

use std::net::IpAddr;

use anyhow::Context;

use crate::config::{Config, Identity, Node};
use crate::net::{self, Link, Netlink};

/// Where this node takes part in the election.
#[derive(Debug, Clone)]
pub struct Interface {
    pub address: IpAddr,
    pub link: Link,
}

impl Interface {
    /// `None` where no VIP is configured.
    pub fn find(identity: &Identity, config: &Config) -> anyhow::Result<Option<Interface>> {
        let Some(vip) = config.vip.first() else {
            return Ok(None);
        };
        net::require_capabilities()?;
        let netlink = Netlink::open()?;
        let interface = match &identity.node {
            Some(node) => listed(&netlink, config, node)?,
            None => unlisted(&netlink, config, vip.ip)?,
        };
        Ok(Some(interface))
    }
}

fn listed(netlink: &Netlink, config: &Config, node: &Node) -> anyhow::Result<Interface> {
    let (name, address) = (&node.name, node.address.0);
    let named = config
        .interface_of(node)
        .map(|name| netlink.link_named(name))
        .transpose()?;
    let carrier = netlink.link_carrying(address)?.with_context(|| {
        format!("this host lacks {address}, the address of node {name}; correct `nodes` or --node")
    })?;
    Ok(Interface {
        address,
        link: named.unwrap_or(carrier),
    })
}

fn unlisted(netlink: &Netlink, config: &Config, vip: IpAddr) -> anyhow::Result<Interface> {
    let vips = config.vip_addresses();
    let link = match &config.interface {
        Some(name) => netlink.link_named(name)?,
        None => netlink.link_in_subnet_of(&vips)?.with_context(|| {
            format!("no interface is in the subnet of {vip}; set `interface`, or list `nodes`")
        })?,
    };
    let own = netlink.addresses_on(&link)?;
    let usable = own
        .iter()
        .filter(|own| own.ip.is_ipv4() == vip.is_ipv4() && !vips.contains(&own.ip));
    let best = usable.min_by_key(|own| (!own.subnet_contains(vip), own.is_secondary));
    let address = best.map(|own| own.ip).with_context(|| {
        format!(
            "{} has no address of its own in the VIP's family; give it one, or change `interface`",
            link.name
        )
    })?;
    Ok(Interface { address, link })
}
