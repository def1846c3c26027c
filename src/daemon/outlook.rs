//! Whether a host that lacks its address or its interface is still booting, or is no member.

use std::net::IpAddr;

use crate::config::Config;
use crate::net::{Link, LinkAddress, Readiness};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Outlook {
    /// Its network is not set up yet.
    Likely,
    /// Only the interface that the config names is missing, which may be a typing mistake.
    Doubtful,
    Hopeless,
}

pub(super) struct Host<'a> {
    pub name: &'a str,
    /// The value of `--node`.
    pub node: Option<&'a str>,
    pub links: &'a [Link],
    pub addresses: &'a [LinkAddress],
}

impl Outlook {
    /// The config must have a VIP.
    pub fn of(config: &Config, host: &Host) -> Self {
        let local: Vec<_> = host.addresses.iter().map(|own| own.ip).collect();
        let me = config.find_node(host.node, &local).ok();
        if host.node.is_some() && me.is_none() && !config.nodes.is_empty() {
            return Self::Hopeless;
        }
        let vips = config.vip_addresses();
        let mut members: Vec<IpAddr> = config.nodes.iter().map(|node| node.address.0).collect();
        if members.is_empty() {
            members.push(vips[0]);
        }
        let mut working = host.working_addresses();
        working.retain(|own| own.ip.is_ipv4() == members[0].is_ipv4() && !vips.contains(&own.ip));

        // A node's address may be the second in its subnet, as beside one from SLAAC.
        let short_name = host.name.split('.').next().unwrap_or_default();
        let namesake = (config.node(host.name)).or_else(|| config.node(short_name));
        let is_namesake = namesake
            .is_some_and(|node| !local.contains(&node.address.0) && me.is_none_or(|me| me == node));
        let is_tentative = host.addresses.iter().any(|own| {
            own.readiness != Readiness::Usable && me.is_some_and(|me| me.address.0 == own.ip)
        });
        let is_on_network =
            (working.iter()).any(|own| members.iter().any(|member| own.subnet_contains(*member)));
        let is_bare = |link: &Link| {
            let has_address = working.iter().any(|own| own.link_index == link.index);
            link.mac.is_some() && !link.is_port && !has_address
        };
        let is_unfinished = working.is_empty() || host.links.iter().any(is_bare);
        let interface = me.map_or(config.interface.as_deref(), |me| config.interface_of(me));
        let lacks_interface =
            interface.is_some_and(|name| host.links.iter().all(|link| link.name != name));

        if is_namesake || is_tentative || (!is_on_network && (is_unfinished || me.is_some())) {
            Self::Likely
        } else if lacks_interface && (me.is_some() || config.nodes.is_empty() || !is_on_network) {
            Self::Doubtful
        } else {
            Self::Hopeless
        }
    }
}

impl Host<'_> {
    /// Those that show a network to be set up. A copy on `kube-ipvs0`, which is down, does not.
    fn working_addresses(&self) -> Vec<&LinkAddress> {
        let works = |own: &&LinkAddress| {
            let is_link_local = match own.ip {
                IpAddr::V4(ip) => ip.is_link_local(),
                IpAddr::V6(ip) => ip.is_unicast_link_local(),
            };
            let is_up = |link: &Link| link.index == own.link_index && link.up;
            own.readiness == Readiness::Usable
                && !(is_link_local || own.ip.is_loopback())
                && (own.has_subnet() || self.links.iter().any(is_up))
        };
        self.addresses.iter().filter(works).collect()
    }
}
