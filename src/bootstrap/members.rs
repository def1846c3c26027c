//! What a command on a host can know of the members of `nodes: auto` without asking the daemon.

use std::time::Instant;

use crate::config::{Config, Node};
use crate::peers::membership::Membership;
use crate::stored::StateDirectory;
use crate::vip::own_node;

/// This host's entry, and the members that its daemon last knew, itself included.
pub fn known(
    config: &Config,
    name: Option<&str>,
    state: &StateDirectory,
) -> anyhow::Result<(Node, Vec<Node>)> {
    let (last_name, records) = state
        .members(config)
        .map(|it| (it.name, it.records))
        .unzip();
    let me = own_node(config, name.or(last_name.as_deref()))?;
    let (vips, records) = (config.vip_addresses(), records.unwrap_or_default());
    let members = Membership::new(Instant::now(), me.clone(), vips, records).members();
    Ok((me, members))
}
