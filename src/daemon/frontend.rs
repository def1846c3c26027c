//! One port on the VIP: its pool, and the data paths that serve it.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use tokio::sync::{mpsc, oneshot, watch};

use super::pool_clock::PoolClock;
use super::replication::Replication;
use super::troubles::Troubles;
use crate::config::{Backend, Config};
use crate::datapath::DataPath;
use crate::datapath::direct::{self, Direct, Outgoing};
use crate::datapath::relay::{self, Listeners, OwnAddresses, Relay, TakeoverResets};
use crate::health::Observer;
use crate::model::{CheckReport, Finding, FrontendStatus, Impairment, PeerStatus};
use crate::pool::{self, Overrides, Pool};
use crate::sync::lock;

pub(super) struct Frontend {
    pub pool: Arc<Pool>,
    pub relay: Relay,
    pub direct: Direct,
    pub replication: Replication,
    pub troubles: Troubles,
    clock: PoolClock,
    own: Arc<Mutex<OwnAddresses>>,
}

/// Passes health checks to a pool.
#[derive(Clone)]
pub(super) struct CheckObserver {
    pool: Arc<Pool>,
    own: Arc<Mutex<OwnAddresses>>,
    credentials: watch::Sender<Vec<String>>,
}

impl Frontend {
    pub fn start(
        listeners: Listeners,
        config: &Config,
        overrides: &Overrides,
        direct: direct::Settings,
        outgoing: mpsc::UnboundedSender<Outgoing>,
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
        let relay = Relay::start(listeners, pool.clone(), settings, threads, takeover)?;
        let direct = Direct::new(pool.clone(), direct, outgoing);
        Ok(Self {
            clock: PoolClock::start(pool.clone(), vec![relay.evictor(), direct.evictor()])?,
            relay,
            direct,
            replication: Replication::new(pool.clone()),
            troubles: Troubles::new(pool.clone()),
            pool,
            own: Arc::new(Mutex::new(own)),
        })
    }

    pub fn reconfigure(&mut self, config: &Config, direct: direct::Settings) {
        let settings = pool::Settings::for_api(config);
        let looping = looping(&settings, &lock(&self.own));
        self.pool.reconfigure(&settings, &looping, Instant::now());
        self.relay.reconfigure(&relay::Settings::for_api(config));
        self.direct.reconfigure(direct);
    }

    pub fn listen(&self, listeners: Listeners) {
        let own = listeners.own.clone();
        self.relay.listen(listeners);
        *lock(&self.own) = own;
    }

    pub fn check_observer(&self) -> CheckObserver {
        CheckObserver {
            pool: self.pool.clone(),
            credentials: self.troubles.credentials.clone(),
            own: self.own.clone(),
        }
    }

    pub fn on_pool_change(&self) {
        self.paths().iter().for_each(|path| path.on_pool_change());
        self.clock.step_now();
    }

    /// Resets every connection to the backend called `name`.
    pub fn close_connections(&self, name: &str) {
        let evictors = self.paths().map(DataPath::evictor);
        for eviction in self.pool.evict_all(name) {
            evictors.iter().for_each(|evict| evict(&eviction));
        }
    }

    pub fn status(&self) -> FrontendStatus {
        let mut status = self.pool.frontend_status();
        self.paths()
            .iter()
            .for_each(|path| path.report(&mut status));
        status
    }

    pub fn clients_reset(&self) -> u64 {
        self.paths().iter().map(|path| path.clients_reset()).sum()
    }

    pub fn set_holder(&mut self, is_holder: bool) {
        self.direct.set_holder(is_holder);
        if is_holder && self.direct.has_rules() {
            self.direct.reset(self.relay.take_over_without_resets());
        } else {
            self.relay.set_holder(is_holder);
        }
    }

    /// For the election's thread. The receiver resolves once every path has reset the clients that
    /// would hang without the VIP.
    pub fn before_release(&self) -> Box<dyn Fn() -> oneshot::Receiver<()> + Send> {
        let resetters = self.paths().map(DataPath::client_resetter);
        Box::new(move || {
            let (guard, released) = oneshot::channel();
            let guard = Arc::new(guard);
            resetters.iter().for_each(|reset| reset(guard.clone()));
            released
        })
    }

    /// Takes in what the peers now say of themselves.
    pub fn set_peers(&mut self, peers: &[PeerStatus]) {
        let views = peers
            .iter()
            .filter_map(|peer| Some((peer, peer.view.as_ref()?)));
        let has_rules = self.direct.has_rules();
        // With the relay alone, the holder has every connection itself.
        let remote = |backend: &str| {
            let counts = views
                .clone()
                .filter_map(|(_, view)| view.backends.get(backend));
            counts
                .filter(|_| has_rules)
                .map(|view| view.connections)
                .fold(0, u64::saturating_add)
                .min(u32::MAX.into())
        };
        self.pool.decide(|balancer| balancer.count_remote(remote));
        let peers = views.map(|(peer, view)| direct::Peer {
            name: peer.name.clone(),
            address: peer.address,
            direct: view.direct.clone(),
            lacks_gateway: view.impairment() == Some(Impairment::NoGateway),
        });
        self.direct.set_peers(peers.collect());
    }

    fn paths(&self) -> [&dyn DataPath; 2] {
        [&self.relay, &self.direct]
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

    fn report_trial(&self, backend: &Backend, finding: Finding) {
        self.pool.report_trial(backend, finding, Instant::now());
    }

    fn wants_trial(&self, backend: &Backend) -> bool {
        (self.pool).decide(|balancer| balancer.take_trial_wish(backend))
    }

    fn report_credentials(&self, problems: &[String]) {
        self.credentials.send_replace(problems.to_vec());
    }

    fn is_own_address(&self, address: SocketAddr) -> bool {
        lock(&self.own).contains(address)
    }
}
