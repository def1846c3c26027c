//! Says what would make this node fail. `gather` looks and changes nothing; `judge` does no I/O.

mod facts;
mod finding;
mod gather;
mod judge;

pub use facts::Daemon;
pub use finding::{Check, Finding, Report, Severity};

use super::Root;
use crate::config::Config;

/// `root` is where the host's files are read. The network is always this process's own.
/// `daemon` is how this node's daemon answered the caller.
pub fn run(
    config: &Config,
    node: Option<&str>,
    root: &Root,
    daemon: Daemon,
) -> anyhow::Result<Report> {
    let facts = gather::gather(config, node, root, daemon)?;
    let name = facts.node.as_ref().ok().and_then(|node| node.as_ref());
    let name = name.map(|node| node.name.clone());
    Ok(Report::new(name, judge::judge(config, &facts)))
}
