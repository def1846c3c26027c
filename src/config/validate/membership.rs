//! Checks what `nodes: auto` needs.

use crate::config::{Config, Fault};

pub(super) fn needs(config: &Config, faults: &mut Vec<Fault>) {
    if !config.nodes.is_auto() {
        return;
    }
    if config.vip.is_empty() {
        faults.push(Fault::error(
            "nodes",
            "with `nodes: auto` the nodes find each other through the VIP, and there is none",
            "set `vip`, or list the nodes",
        ));
    }
    if !config.has_secret() {
        faults.push(Fault::error(
            "nodes",
            "with `nodes: auto` a host joins by proving the secret, and there is none",
            "set `secret` or `secretFile`, from `head -c 32 /dev/urandom | base64`",
        ));
    }
}
