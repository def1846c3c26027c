//! Finds out whether the kernel takes the rules for direct forwarding.

use rustix::thread::{CapabilitySet, capabilities};

use crate::bootstrap::preflight::facts::DirectTrial;
use crate::config::{Config, Node};
use crate::datapath::direct;
use crate::model::Forwarding;

/// `None` where the daemon would put no rules in.
pub fn try_rules(config: &Config, node: &Node) -> Option<DirectTrial> {
    if config.forwarding != Forwarding::Direct || config.relay_requirement().is_some() {
        return None;
    }
    let vips = config.vip_addresses();
    let try_family = |is_ipv4: bool| {
        let vip = *vips.iter().find(|vip| vip.is_ipv4() == is_ipv4)?;
        Some(direct::try_rules(
            (vip, config.port).into(),
            node.address_like(vip)?,
        ))
    };
    let trials = [true, false].into_iter().filter_map(try_family);
    Some(match trials.reduce(Result::and)? {
        Ok(()) => DirectTrial::Passed,
        Err(_) if lacks_net_admin() => DirectTrial::NotAllowed,
        Err(error) => DirectTrial::Refused(direct::refusal(&error)),
    })
}

/// The error does not tell: some kernels refuse a user namespace with the same one.
fn lacks_net_admin() -> bool {
    capabilities(None).is_ok_and(|sets| !sets.effective.contains(CapabilitySet::NET_ADMIN))
}
