//! Which node this host is, and its claim to run for the VIPs.

use std::net::IpAddr;
use std::os::unix::net::UnixDatagram;

use anyhow::{anyhow, ensure};

use crate::config::{Config, Identity};
use crate::{net, vip};

pub(super) fn find(config: &Config, name: Option<&str>) -> anyhow::Result<Identity> {
    let node = match config.find_node(name, &net::local_addresses()?) {
        _ if config.nodes.is_auto() => Some(vip::own_node(config, name)?),
        Ok(node) => Some(node.clone()),
        Err(_) if config.nodes.is_empty() || (config.vip.is_empty() && name.is_none()) => None,
        Err(error) => return Err(error),
    };
    let name = node.as_ref().map(|node| node.name.as_str()).or(name);
    Ok(Identity {
        name: name.map_or_else(net::host_name, str::to_owned),
        node,
    })
}

/// Marks the VIPs as this process's for as long as the result lives.
pub(super) fn reserve(vips: &[IpAddr]) -> anyhow::Result<Vec<UnixDatagram>> {
    let reserve_one = |vip: &IpAddr| {
        let bound = net::reservation::reserve(*vip);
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
