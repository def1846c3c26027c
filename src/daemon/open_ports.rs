//! The `extraPorts` as they run.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Instant;

use tokio::sync::oneshot;

use super::frontend::{Extra, Frontend};
use crate::config::Config;
use crate::datapath::ClientResetter;
use crate::datapath::relay::TproxyTable;
use crate::model::{PortStatus, PortView};
use crate::sync::lock;

#[derive(Default)]
pub(super) struct Ports {
    pub open: Vec<Frontend>,
    /// Why each of the others is not.
    pub failures: BTreeMap<u16, String>,
    /// Each of these threads would remove the rules of a successor on its port too.
    pub closing: Vec<(Extra, JoinHandle<()>)>,
    /// The ports for which an earlier process left rules of direct forwarding.
    pub left_over: BTreeSet<u16>,
    pub next_try: Option<Instant>,
    pub resetters: Resetters,
}

/// Of every frontend, for the election's thread.
#[derive(Default, Clone)]
pub(super) struct Resetters(Arc<Mutex<BTreeMap<Extra, [ClientResetter; 2]>>>);

impl Resetters {
    pub fn add(&self, frontend: &Frontend) {
        lock(&self.0).insert(frontend.extra, frontend.client_resetters());
    }

    pub fn remove(&self, frontend: &Frontend) {
        lock(&self.0).remove(&frontend.extra);
    }

    /// The receiver resolves once every path has reset the clients that would hang without the VIP.
    pub fn before_release(&self) -> Box<dyn Fn() -> oneshot::Receiver<()> + Send> {
        let all = self.0.clone();
        Box::new(move || {
            let (guard, released) = oneshot::channel();
            let guard = Arc::new(guard);
            (lock(&all).values().flatten()).for_each(|reset| reset(guard.clone()));
            released
        })
    }
}

impl Ports {
    pub fn new(left_over: BTreeSet<u16>) -> Self {
        Self {
            left_over,
            ..Self::default()
        }
    }

    /// Waits until the ports that were removed have left nothing on the host.
    pub fn finish_closing(&mut self) {
        (self.closing.drain(..)).for_each(|(_, thread)| drop(thread.join()));
    }

    pub fn is_closing(&self, extra: Extra) -> bool {
        self.closing.iter().any(|(port, _)| *port == extra)
    }

    pub fn is_retry_due(&self, now: Instant) -> bool {
        self.next_try.is_some_and(|due| now >= due)
    }

    pub fn statuses(&self, config: &Config) -> Vec<PortStatus> {
        let statuses = config.extra_ports.iter().map(|extra| {
            let closed = PortStatus {
                name: extra.name.clone(),
                port: extra.port,
                error: self.failures.get(&extra.port).cloned(),
                ..PortStatus::default()
            };
            match self.open.iter().find(|it| it.extra == Some(extra.port)) {
                Some(frontend) => PortStatus {
                    error: frontend.tproxy.as_ref().and_then(TproxyTable::lack),
                    forwarding: frontend.direct.status(),
                    frontend: frontend.status(),
                    backends: frontend.pool.backend_statuses(Instant::now()),
                    alarms: frontend.alarms(),
                    ..closed
                },
                None => closed,
            }
        });
        statuses.collect()
    }

    pub fn views(&self) -> BTreeMap<u16, PortView> {
        let view = |frontend: &Frontend| {
            let view = PortView {
                backends: frontend.pool.backends().borrow().clone(),
                direct: frontend.direct.state().borrow().view.clone(),
            };
            Some((frontend.extra?, view))
        };
        self.open.iter().filter_map(view).collect()
    }
}
