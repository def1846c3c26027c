//! From facts to diagnostics.

mod cgroups;
mod cluster;
mod direct;
mod endpoint;
mod kubelet;
mod node;
mod preparation;
mod swap;
mod volumes;

pub use direct::notes;

use super::Diagnostic;
use super::facts::Facts;
use crate::config::Config;

pub fn evaluate(config: &Config, facts: &Facts) -> Vec<Diagnostic> {
    let mut diagnostics = Vec::new();
    for evaluate in [
        node::evaluate,
        cluster::evaluate,
        direct::evaluate,
        endpoint::evaluate,
        preparation::evaluate,
    ] {
        evaluate(config, facts, &mut diagnostics);
    }
    diagnostics
}
