//! What this node says of itself, to operators and to its peers.

use std::net::IpAddr;
use std::time::Duration;

use super::control::Daemon;
use crate::logging;
use crate::model::{BackendStatus, BackendView, NodeView, PeerStatus, Role, Status, VipStatus};
use crate::vip::Snapshot;

/// The election's thread turns at least twice a second.
const ELECTION_STALL: Duration = Duration::from_secs(5);

impl Daemon {
    pub(super) fn status(&self) -> Status {
        let config = self.config();
        let report = self.keeper.as_ref().map(|keeper| keeper.snapshot());
        let peers = self.sharing.statuses(&config);
        let mut alarms = report
            .as_ref()
            .map(|report| report.alarms.clone())
            .unwrap_or_default();
        alarms.extend(self.upkeep.as_ref().and_then(|upkeep| upkeep.alarm()));
        alarms.extend(self.sharing.alarms(&peers));
        alarms.extend(self.reloader.alarms());
        alarms.extend(self.notifier.alarm());
        let election_turns = report
            .as_ref()
            .is_none_or(|report| report.written.elapsed() < ELECTION_STALL);
        Status {
            node: self.identity.name.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            pid: std::process::id(),
            uptime_seconds: self.started.elapsed().as_secs(),
            port: config.port,
            live: election_turns && !self.proxy.watchdog().is_stalled(std::time::Instant::now()),
            vip: report.map(|report| self.vip_status(report, &peers)),
            peers,
            turned_away: self.sharing.turned_away(),
            frontend: self.proxy.frontend_status(),
            backends: self.proxy.backend_statuses(),
            reload: self.reloader.status.clone(),
            alarms,
            events: logging::recent_events(),
        }
    }

    fn vip_status(&self, report: Snapshot, peers: &[PeerStatus]) -> VipStatus {
        let config = self.config();
        let says_so = peers.iter().find(|peer| {
            peer.view
                .as_ref()
                .is_some_and(|view| view.role == Role::Holder)
        });
        let holder = report.holder.or(says_so.map(|peer| peer.address));
        VipStatus {
            addresses: config.vip_addresses(),
            interface: report.interface,
            role: report.role,
            priority: self.identity.priority(&config),
            holder: match report.role {
                Role::Holder => Some(self.identity.name.clone()),
                Role::Backup | Role::Fault => holder.map(|address| self.name_of(address)),
            },
            reason: report.reason.to_string(),
            seconds_in_role: report.role_since.elapsed().as_secs(),
            transitions: report.transitions,
            adverts_sent: report.adverts_sent,
            adverts_received: report.adverts_received,
            adverts_rejected: report
                .adverts_rejected
                .iter()
                .map(|(reason, count)| (reason.to_string(), *count))
                .collect(),
            clients_reset: self.resets.as_ref().map_or(0, |resets| resets.total),
            notify_failures: self.notifier.failures(),
        }
    }

    pub(super) fn publish_view(&self) {
        if !self.sharing.is_on() {
            return;
        }
        let report = self.keeper.as_ref().map(|keeper| keeper.snapshot());
        let backend_view = |backend: BackendStatus| {
            let view = BackendView {
                health: backend.health,
                admin_state: backend.admin_state,
                connections: backend.connections,
            };
            (backend.name, view)
        };
        self.sharing.publish(NodeView {
            // A plain balancer can be nobody's successor.
            role: report.as_ref().map_or(Role::Fault, |report| report.role),
            priority: self.identity.priority(&self.config()),
            leaving: report.as_ref().is_some_and(|report| report.leaving),
            capacity: self.proxy.capacity().unwrap_or_default(),
            mac: report.and_then(|report| report.mac),
            backends: self
                .proxy
                .backend_statuses()
                .into_iter()
                .map(backend_view)
                .collect(),
            config: self.sharing.digests().clone(),
            version: env!("CARGO_PKG_VERSION").into(),
        });
    }

    pub(super) fn address_of(&self, name: &str) -> Option<IpAddr> {
        let listed = || self.config().node(name).map(|node| node.address.0);
        self.sharing.address_of(name).or_else(listed)
    }

    pub(super) fn name_of(&self, address: IpAddr) -> String {
        let config = self.config();
        let listed = config.nodes.iter().find(|node| node.address.0 == address);
        let name = self
            .sharing
            .name_of(address)
            .or(listed.map(|node| node.name.as_str()));
        name.map_or_else(|| address.to_string(), str::to_owned)
    }
}
