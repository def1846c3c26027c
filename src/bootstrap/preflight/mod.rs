//! Says what would make this node fail. `gather` looks and changes nothing; `evaluate` does no I/O.

mod diagnostic;
mod evaluate;
mod facts;
mod gather;

pub use diagnostic::{Check, Diagnostic, Note, Severity, Summary};
pub use facts::Daemon;

use super::Root;
use crate::config::Config;
use crate::stored::StateDirectory;

/// `root` is where the host's files are read. The network is always this process's own.
/// `daemon` is how this node's daemon answered the caller.
pub fn run(
    config: &Config,
    node: Option<&str>,
    root: &Root,
    state: &StateDirectory,
    daemon: Daemon,
) -> anyhow::Result<Summary> {
    let (config, facts) = &match config.nodes.is_auto() {
        true => gather::gather_with_members(config, node, (root, state), daemon)?,
        false => (config.clone(), gather::gather(config, node, root, daemon)?),
    };
    let name = facts.node.as_ref().ok().and_then(|node| node.as_ref());
    let name = name.map(|node| node.name.clone());
    Ok(Summary {
        notes: evaluate::notes(config, facts),
        ..Summary::new(name, evaluate::evaluate(config, facts))
    })
}
