//! Opens, changes and closes the `extraPorts`. One that can't be opened stops nothing else.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use tracing::{info, warn};

use super::frontend::{Extra, Frontend};
use super::ingress;
use super::state::Daemon;
use crate::config::Config;
use crate::datapath::ClientResetter;
use crate::datapath::relay::Listeners;
use crate::health::Prober;
use crate::logging::{about_port, inheriting};
use crate::model::{PortStatus, PortView, Role};
use crate::sync::lock;

const RETRY: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Ports {
    pub open: Vec<Frontend>,
    /// Why each of the others is not.
    failures: BTreeMap<u16, String>,
    next_try: Option<Instant>,
    pub resetters: Resetters,
}

/// Of every frontend, for the election's thread.
#[derive(Default, Clone)]
pub(super) struct Resetters(Arc<Mutex<BTreeMap<Extra, [ClientResetter; 2]>>>);

impl Resetters {
    pub fn add(&self, frontend: &Frontend) {
        lock(&self.0).insert(frontend.extra, frontend.client_resetters());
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

impl Daemon {
    /// Makes the open ports those of the running config. A port goes by its number.
    pub(super) fn apply_ports(&mut self) {
        let config = self.config();
        let numbers = Vec::from_iter(config.extra_ports.iter().map(|extra| extra.port));
        let is_gone = |it: &mut Frontend| it.extra.is_some_and(|port| !numbers.contains(&port));
        for frontend in self.ports.open.extract_if(.., is_gone) {
            lock(&self.ports.resetters.0).remove(&frontend.extra);
            about_port(frontend.extra, || {
                frontend.close();
                info!("closed, since it has left the config");
            });
        }
        self.state_file.keep_ports(&numbers);

        let earlier = std::mem::take(&mut self.ports.failures);
        for extra in &config.extra_ports {
            let alone = Arc::new(config.for_port(extra));
            about_port(Some(extra.port), || {
                if let Err(error) = self.apply_port(&alone) {
                    let cause = format!("{error:#}");
                    if earlier.get(&extra.port) != Some(&cause) {
                        warn!("cannot serve {}: {cause}", extra.name);
                    }
                    self.ports.failures.insert(extra.port, cause);
                }
            });
        }
        self.ports.next_try = (!self.ports.failures.is_empty()).then(|| Instant::now() + RETRY);
        self.publish_view();
        self.review_peers();
    }

    fn apply_port(&mut self, config: &Arc<Config>) -> anyhow::Result<()> {
        let (extra, direct) = (Some(config.port), self.direct_settings(config));
        if let Some((frontend, _)) = self.frontend_and_channel(extra) {
            frontend.reconfigure(config, direct);
            return Ok(());
        }
        let listeners = Listeners::open(config, ingress::wanted(config, &self.identity)?)?;
        let overrides = self.state_file.overrides(extra);
        let mut frontend = Frontend::start(listeners, config, &overrides, direct)?;
        let prober = Prober::new(&config.health_check);
        // Its checks have a thread of their own, so that many backends can't delay the API's.
        let started = prober.and_then(|prober| {
            let (checks, runtime) = (frontend.checks(prober), crate::runtime::build()?);
            let run = inheriting(move || {
                runtime.block_on(checks);
                runtime.shutdown_background();
            });
            std::thread::Builder::new()
                .name("port-checks".into())
                .spawn(run)?;
            frontend.attach()
        });
        if let Err(error) = started {
            frontend.close();
            return Err(error);
        }
        frontend.set_holder(self.role() == Some(Role::Holder));
        self.ports.resetters.add(&frontend);
        self.ports.open.push(frontend);
        info!("open");
        Ok(())
    }
}
