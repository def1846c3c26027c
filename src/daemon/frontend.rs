//! One port on the VIP: its pool, and the data path that serves it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::info;

use super::replication::Replication;
use crate::config::{Backend, Config};
use crate::datapath::DataPath;
use crate::datapath::relay::{self, Listeners, OwnAddresses, Relay, TakeoverResets};
use crate::health::Observer;
use crate::model::{CheckReport, FrontendStatus};
use crate::pool::{self, Eviction, Overrides, Pool};

/// The time between the steps of a drain or a rebalance.
const BUSY_STEP: Duration = Duration::from_millis(100);

pub(super) struct Frontend {
    pub pool: Arc<Pool>,
    pub relay: Relay,
    pub replication: Replication,
    /// Set while a drain or a rebalance wants a step before the next tick.
    pub next_step: Option<Instant>,
    own: OwnAddresses,
}

/// Passes health checks to a pool.
#[derive(Clone)]
pub(super) struct CheckObserver {
    pool: Arc<Pool>,
    own: OwnAddresses,
}

impl Frontend {
    pub fn start(
        listeners: Listeners,
        config: &Config,
        overrides: &Overrides,
    ) -> anyhow::Result<Self> {
        let (own, now) = (listeners.own.clone(), Instant::now());
        let settings = pool::Settings::for_api(config);
        let pool = Arc::new(Pool::new(&settings, now));
        pool.reconfigure(&settings, &looping(&settings, &own), now);
        pool.merge_overrides(overrides, now);
        let takeover = (!config.vip.is_empty())
            .then(TakeoverResets::open)
            .transpose()?;
        let (settings, threads) = (
            relay::Settings::for_api(config),
            config.threads.map(usize::from),
        );
        Ok(Self {
            relay: Relay::start(listeners, pool.clone(), settings, threads, takeover)?,
            replication: Replication::new(pool.clone()),
            next_step: None,
            pool,
            own,
        })
    }

    pub fn reconfigure(&self, config: &Config) {
        let settings = pool::Settings::for_api(config);
        let looping = looping(&settings, &self.own);
        self.pool.reconfigure(&settings, &looping, Instant::now());
        self.relay.reconfigure(&relay::Settings::for_api(config));
    }

    pub fn check_observer(&self) -> CheckObserver {
        CheckObserver {
            pool: self.pool.clone(),
            own: self.own.clone(),
        }
    }

    pub fn on_pool_change(&mut self) {
        self.relay.on_pool_change();
        self.step();
    }

    /// Tells the pool the time, and closes the connections that are then due.
    pub fn step(&mut self) {
        let now = Instant::now();
        let step = self.pool.step(now);
        self.evict(&step.evictions);
        if let Some(count) = step.rebalancing {
            info!("connections have stayed uneven, so a rebalance will close {count}");
        }
        self.next_step = step.busy.then(|| now + BUSY_STEP);
    }

    /// Resets every connection to the backend called `name`.
    pub fn close_connections(&self, name: &str) {
        self.evict(&self.pool.evict_all(name));
    }

    pub fn status(&self) -> FrontendStatus {
        let mut status = self.pool.frontend_status();
        self.relay.report(&mut status);
        status
    }

    fn evict(&self, evictions: &[Eviction]) {
        evictions.iter().for_each(|one| self.relay.evict(one));
    }
}

/// The backends' addresses that lead back to our own listeners.
fn looping(settings: &pool::Settings, own: &OwnAddresses) -> Vec<SocketAddr> {
    let addresses = settings
        .backends
        .iter()
        .filter_map(|one| one.address.socket_addr());
    addresses.filter(|one| own.contains(*one)).collect()
}

impl Observer for CheckObserver {
    fn report(&self, backend: &Backend, report: CheckReport) {
        self.pool.report(backend, report, Instant::now());
    }

    fn is_own_address(&self, address: SocketAddr) -> bool {
        self.own.contains(address)
    }
}
