//! Tries what a start would do, for `install`, and changes nothing on the host.

use std::net::SocketAddr;

use super::{ingress, place};
use crate::config::Config;
use crate::datapath::relay::{Ingress, Listeners};
use crate::{admin, peers};

/// Fails as `run` would. `running` is the config of a daemon that will give up its ports first.
pub fn rehearse(
    config: &Config,
    node: Option<&str>,
    running: Option<&Config>,
) -> anyhow::Result<()> {
    let (identity, _) = place::look(config, node)?;
    let is_taken_by_us = |port: u16| {
        running.is_some_and(|it| {
            [it.port, it.admin.listen.0.port()].contains(&port)
                || it.extra_ports.iter().any(|extra| extra.port == port)
                || (it.has_secret() && it.peer_port == port)
        })
    };
    // Port 0 still shows whether the host has the address.
    let free = |port: u16| if is_taken_by_us(port) { 0 } else { port };
    let mut trial = config.clone();
    let admin = config.admin.listen.0;
    trial.admin.listen.0 = SocketAddr::new(admin.ip(), free(admin.port()));
    trial.port = free(config.port);

    admin::Listeners::try_port(&trial)?;
    if ingress::wanted(config, &identity)? == Ingress::Port {
        Listeners::open(&trial, Ingress::Port)?;
    }
    for extra in config.extra_ports.iter().filter(|_| config.vip.is_empty()) {
        let mut alone = config.for_port(extra);
        alone.port = free(extra.port);
        Listeners::open(&alone, Ingress::Port)?;
    }
    if config.has_secret() && identity.node.is_some() {
        peers::Listener::bind(free(config.peer_port))?;
    }
    Ok(())
}
