//! Which node this host is, and where the VIP goes.

use std::net::IpAddr;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use anyhow::{Context, anyhow, ensure};

use crate::config::{Config, Node};
use crate::net::{self, Link, Netlink};

/// It is fixed while the daemon runs.
#[derive(Debug, Clone)]
pub(super) struct Identity {
    pub name: String,
    /// Its entry in `nodes`. A plain balancer, and a cluster on multicast alone, need none.
    pub node: Option<Node>,
}

/// Where this node takes part in the election.
#[derive(Debug, Clone)]
pub(super) struct Seat {
    pub address: IpAddr,
    pub link: Link,
}

impl Identity {
    pub fn find(config: &Config, name: Option<&str>) -> anyhow::Result<Self> {
        let node = match config.find_node(name, &net::local_addresses()?) {
            Ok(node) => Some(node.clone()),
            Err(_) if config.nodes.is_empty() || (config.vip.is_empty() && name.is_none()) => None,
            Err(error) => return Err(error),
        };
        let host_name = || {
            rustix::system::uname()
                .nodename()
                .to_string_lossy()
                .into_owned()
        };
        let name = node.as_ref().map(|node| node.name.as_str()).or(name);
        Ok(Self {
            name: name.map_or_else(host_name, str::to_owned),
            node,
        })
    }

    pub fn is(&self, node: &Node) -> bool {
        self.node
            .as_ref()
            .is_some_and(|me| me.name == node.name || me.address == node.address)
    }

    pub fn others<'a>(&self, config: &'a Config) -> impl Iterator<Item = &'a Node> {
        config.nodes.iter().filter(|node| !self.is(node))
    }

    pub fn priority(&self, config: &Config) -> u8 {
        let me = config.nodes.iter().find(|node| self.is(node));
        me.map_or(config.vrrp.priority, |me| config.priority_of(me))
    }

    /// `None` where no VIP is configured.
    pub fn seat(&self, config: &Config) -> anyhow::Result<Option<Seat>> {
        let Some(vip) = config.vip.first() else {
            return Ok(None);
        };
        net::require_capabilities()?;
        let netlink = Netlink::open()?;
        let seat = match &self.node {
            Some(node) => listed_seat(&netlink, config, node)?,
            None => unlisted_seat(&netlink, config, vip.ip)?,
        };
        Ok(Some(seat))
    }
}

fn listed_seat(netlink: &Netlink, config: &Config, node: &Node) -> anyhow::Result<Seat> {
    let (name, address) = (&node.name, node.address.0);
    let named = config
        .interface_of(node)
        .map(|name| netlink.link_named(name))
        .transpose()?;
    let carrier = netlink.link_carrying(address)?.with_context(|| {
        format!("this host lacks {address}, the address of node {name}; correct `nodes` or --node")
    })?;
    Ok(Seat {
        address,
        link: named.unwrap_or(carrier),
    })
}

fn unlisted_seat(netlink: &Netlink, config: &Config, vip: IpAddr) -> anyhow::Result<Seat> {
    let link = match &config.interface {
        Some(name) => netlink.link_named(name)?,
        None => netlink.link_in_subnet_of(vip)?.with_context(|| {
            format!("no interface is in the subnet of {vip}; set `interface`, or list `nodes`")
        })?,
    };
    let (vips, own) = (config.vip_addresses(), netlink.addresses_on(&link)?);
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
    Ok(Seat { address, link })
}

/// Marks the VIPs as this process's for as long as the result lives. The names belong to the
/// network namespace, so a second instance sees them from any container, whatever its ports.
pub(super) fn reserve(vips: &[IpAddr]) -> anyhow::Result<Vec<UnixDatagram>> {
    let reserve_one = |vip: &IpAddr| {
        let name = SocketAddr::from_abstract_name(format!("kubeha-lb/{vip}"))?;
        let bound = UnixDatagram::bind_addr(&name);
        ensure!(
            !bound
                .as_ref()
                .is_err_and(|error| error.kind() == std::io::ErrorKind::AddrInUse),
            "another kubeha-lb on this host is already running for {vip}; stop it first"
        );
        bound.map_err(|error| anyhow!("cannot open a socket: {error}"))
    };
    vips.iter().map(reserve_one).collect()
}
