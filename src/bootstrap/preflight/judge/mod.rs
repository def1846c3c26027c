//! From facts to findings.

mod cgroups;
mod cluster;
mod endpoint;
mod node;
mod preparation;

use super::Finding;
use super::facts::Facts;
use crate::config::Config;

pub fn judge(config: &Config, facts: &Facts) -> Vec<Finding> {
    let mut findings = Vec::new();
    for judge in [
        node::judge,
        cluster::judge,
        endpoint::judge,
        preparation::judge,
    ] {
        judge(config, facts, &mut findings);
    }
    findings
}
