//! Finds the nodes to check against, for a config that has `nodes: auto`.

use super::gather;
use crate::bootstrap::preflight::facts::{Daemon, Facts};
use crate::bootstrap::{Root, members};
use crate::config::{Config, Node};
use crate::peers;
use crate::stored::StateDirectory;

/// The config with the stored members and the holder, and the facts that go with it.
pub fn gather_with_members(
    config: &Config,
    name: Option<&str>,
    (root, state): (&Root, &StateDirectory),
    daemon: Daemon,
) -> anyhow::Result<(Config, Facts)> {
    let (me, mut nodes) = match members::known(config, name, state) {
        Ok(known) => known,
        Err(error) => {
            let mut facts = gather(config, None, root, daemon)?;
            (facts.node, facts.link) = (Err(format!("{error:#}")), None);
            return Ok((config.clone(), facts));
        }
    };
    let settings = peers::Settings {
        me: me.name.clone(),
        nodes: vec![me.clone()].into(),
        port: config.peer_port,
        secrets: config.read_secrets().unwrap_or_default(),
    };
    let answer = crate::runtime::build()?.block_on(peers::probe(&settings, config.vip[0].ip));
    if let Ok(holder) = &answer {
        let is_known = |node: &Node| node.name == holder.name || node.address.0 == holder.address;
        if !nodes.iter().any(is_known) {
            nodes.push(Node::new(&holder.name, holder.address));
        }
    }
    let config = config.with_members(nodes);
    let mut facts = gather(&config, Some(&me.name), root, daemon)?;
    facts.joining = Some(answer);
    Ok((config, facts))
}
