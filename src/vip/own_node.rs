//! The entry that this host would have in `nodes`, for a config that has `nodes: auto`.

use std::net::IpAddr;

use anyhow::{Context, ensure};

use super::Interface;
use crate::config::{self, Address, Config, Identity, Node};
use crate::net::{LinkAddress, Netlink, Readiness};

/// Without a `name` it takes the host's, in lower case as the kubelet does.
pub fn own_node(config: &Config, name: Option<&str>) -> anyhow::Result<Node> {
    let name = name.map_or_else(|| crate::net::host_name().to_lowercase(), str::to_owned);
    ensure!(
        config::is_name(&name),
        "{name:?} can't be a node's name; set a host name with no spaces, or pass --node NAME"
    );
    let unlisted = Identity { name, node: None };
    let interface = Interface::find(&unlisted, config)?;
    let interface = interface.context("`nodes: auto` needs a `vip`; set one")?;

    let vips = config.vip_addresses();
    let is_of_other_family = |ip: IpAddr| ip.is_ipv4() != interface.address.is_ipv4();
    let is_beside_a_vip = |own: &LinkAddress| {
        is_of_other_family(own.ip)
            && own.readiness != Readiness::Duplicate
            && !own.is_lease()
            && !vips.contains(&own.ip)
            && vips.iter().any(|vip| own.subnet_contains(*vip))
    };
    let addresses = Netlink::open()?.addresses_on(&interface.link)?;
    let beside = addresses.into_iter().filter(is_beside_a_vip);
    // A temporary IPv6 address is both marked as secondary and short-lived.
    let steadiest = beside.max_by_key(|own| (!own.is_secondary, own.lifetime));
    Ok(Node {
        secondary_address: steadiest.map(|own| Address(own.ip)),
        ..Node::new(unlisted.name, interface.address)
    })
}
