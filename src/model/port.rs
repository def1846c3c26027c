//! Looks at one of the `extraPorts` as if it were the only port.

use std::collections::BTreeMap;

use super::{BackendStatus, NodeView, PeerStatus, PortStatus, Status};

impl PeerStatus {
    /// As if `port` were its only one. If it does not serve that, it has no backend.
    pub fn for_port(&self, port: u16) -> Self {
        // It runs for each port at each view, so it must not copy the other ports' backends.
        let narrowed = |view: &NodeView| {
            let own = view.ports.get(&port).cloned().unwrap_or_default();
            NodeView {
                backends: own.backends,
                direct: own.direct,
                ports: BTreeMap::new(),
                config: view.config.clone(),
                version: view.version.clone(),
                build: view.build.clone(),
                turns: view.turns.clone(),
                reachability: view.reachability.clone(),
                ..*view
            }
        };
        Self {
            name: self.name.clone(),
            reason: self.reason.clone(),
            view: self.view.as_ref().map(narrowed),
            ..*self
        }
    }
}

impl Status {
    /// As if `port` were the only one, so that whatever shows the API can show it.
    pub fn for_port(&self, port: &PortStatus) -> Self {
        Self {
            node: self.node.clone(),
            live: self.live,
            vip: self.vip.clone(),
            peers: self.peers.iter().map(|it| it.for_port(port.port)).collect(),
            port: port.port,
            forwarding: port.forwarding.clone(),
            frontend: port.frontend.clone(),
            backends: port.backends.clone(),
            alarms: port.alarms.clone(),
            ..Self::default()
        }
    }
}

impl BackendStatus {
    pub fn host(&self) -> &str {
        (self.address.rsplit_once(':')).map_or(&self.address, |(host, _)| host)
    }
}

/// The backends that an operator means by `name`, for each of `pools`, of which the API's is first.
/// A pool that lacks the name gives those on the same host, unless it is the API's.
pub fn backends_meant<'a>(
    name: &str,
    pools: &[&'a [BackendStatus]],
) -> Vec<Vec<&'a BackendStatus>> {
    let named = |pool: &'a [BackendStatus]| pool.iter().find(|one| one.name == name);
    let is_beside = |one: &BackendStatus, other: &BackendStatus| {
        let ips = one.resolved.zip(other.resolved);
        one.host() == other.host() || ips.is_some_and(|(one, other)| one.ip() == other.ip())
    };
    let first = pools.iter().find_map(|pool| named(pool));
    let meant = |(index, pool): (usize, &&'a [BackendStatus])| match (named(pool), first) {
        (Some(one), _) => vec![one],
        (None, Some(first)) if index > 0 => {
            pool.iter().filter(|one| is_beside(one, first)).collect()
        }
        (None, _) => Vec::new(),
    };
    pools.iter().enumerate().map(meant).collect()
}
