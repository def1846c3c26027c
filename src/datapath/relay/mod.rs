//! Accepts clients and relays their bytes to backends.
//!
//! Each worker thread runs a plain epoll loop, not async tasks: an idle connection is then one
//! small struct, and a request costs one read and one write each way. The first worker also
//! accepts. Every decision is the [`Balancer`]'s, behind one lock that no transfer takes.

mod clock;
mod connection;
mod context;
mod descriptors;
mod dial;
mod door;
mod duplex;
mod ending;
mod flow;
mod gather;
mod journal;
mod listeners;
mod pipes;
mod shared;
mod side;
mod visitor;
mod worker;

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::thread::{self, Thread};
use std::time::Instant;

use anyhow::Context as _;
use tokio::sync::oneshot;

pub use clock::HEARTBEAT;
pub use listeners::{Entry, Listeners};

use crate::config::{Backend, Config};
use crate::health::Observer;
use crate::model::{
    BackendStatus, Capacity, Changes, CheckReport, ClientConnection, FrontendStatus, Override,
    StickEntry,
};
use crate::pool::{Balancer, Stuck};
use ending::Rejection;
use shared::{Departure, Mailbox, Order, Settings, Shared, lock};
use worker::Worker;

/// The most stick entries handled under the balancer's lock at a time.
const PAGE: usize = 512;

/// A handle on the relay's threads, which run until the process ends. No method waits for them.
#[derive(Clone)]
pub struct Proxy {
    shared: Arc<Shared>,
    clock: Thread,
}

impl Proxy {
    pub fn start(listeners: Listeners, config: &Config) -> anyhow::Result<Self> {
        Self::spawn(listeners, config)
            .context("cannot start the relay; raise the limits on open files and threads, or lower `threads`")
    }

    fn spawn(listeners: Listeners, config: &Config) -> std::io::Result<Self> {
        let cores = || thread::available_parallelism().map_or(1, usize::from);
        let threads = config.threads.map_or_else(cores, usize::from).max(1);
        let watchdog = Arc::new(crate::pool::Watchdog::default());
        let shared = Arc::new(Shared {
            balancer: Mutex::new(Balancer::new(config, Instant::now())),
            capacity: Default::default(),
            counters: Default::default(),
            descriptors: Default::default(),
            journal: Default::default(),
            pipes: Default::default(),
            places: listeners.places,
            watchdog: watchdog.clone(),
            workers: (0..threads)
                .map(|_| Mailbox::new(watchdog.register()))
                .collect::<Result<_, _>>()?,
        });
        let for_clock = shared.clone();
        let clock = thread::Builder::new().name("relay-clock".into());
        let clock = clock
            .spawn(move || clock::run(&for_clock))?
            .thread()
            .clone();
        let proxy = Self { shared, clock };
        proxy.reconfigure(config);

        let mut sockets = Some(listeners.sockets);
        for index in 0..threads {
            let worker = Worker::new(index, proxy.shared.clone(), config.into(), sockets.take())?;
            let builder = thread::Builder::new().name(format!("relay-{index}"));
            builder.spawn(move || worker.run())?;
        }
        Ok(proxy)
    }

    /// Applies all but `port`, `listenAddress` and `threads`. Backends are matched by name, and
    /// connections to one that is gone or has moved drain.
    pub fn reconfigure(&self, config: &Config) {
        let addresses = config
            .backends
            .iter()
            .filter_map(|one| one.address.socket_addr());
        let own: Vec<_> = addresses.filter(|one| self.is_own_address(*one)).collect();
        self.change(|balancer, now| {
            balancer.reconfigure(config, now);
            own.into_iter().for_each(|one| balancer.forget_address(one));
        });
        let settings = Settings::from(config);
        self.shared.broadcast(|| Order::Configure(settings.clone()));
    }

    pub fn frontend_status(&self) -> FrontendStatus {
        let counters = &self.shared.counters;
        let rejected = |why: Rejection| {
            (
                why.label().into(),
                counters.rejected[why as usize].load(Relaxed),
            )
        };
        let decided = lock(&self.shared.balancer).frontend_status();
        FrontendStatus {
            connections_total: counters.accepted.load(Relaxed),
            queued: counters.queued.load(Relaxed),
            queued_peak: counters.queued_peak.load(Relaxed),
            rejected: Rejection::ALL.map(rejected).into(),
            threads: self.shared.workers.len() as u64,
            ..decided
        }
    }

    pub fn backend_statuses(&self) -> Vec<BackendStatus> {
        lock(&self.shared.balancer).backend_statuses(Instant::now())
    }

    /// What the checks say the backends offer; `None` until their first results. Takes no lock.
    pub fn capacity(&self) -> Option<Capacity> {
        *self.shared.capacity.borrow()
    }

    pub fn watchdog(&self) -> Arc<crate::pool::Watchdog> {
        self.shared.watchdog.clone()
    }

    pub fn subscribe(&self) -> tokio::sync::watch::Receiver<Option<Capacity>> {
        self.shared.capacity.subscribe()
    }

    /// Returns whether there is such a backend. The override lasts as long as the name does.
    pub fn set_override(&self, name: &str, operator: Override) -> bool {
        self.change(|balancer, now| balancer.set_override(name, operator, now))
    }

    /// Resets every connection to the backend called `name`.
    pub fn close_connections(&self, name: &str) {
        let evictions = lock(&self.shared.balancer).evict_all(name);
        self.shared.evict(evictions);
    }

    /// Returns how many connections it will close, at `rebalance.rate`.
    pub fn rebalance(&self) -> u64 {
        self.change(Balancer::rebalance)
    }

    /// Resets every client of `vips`, queued and unaccepted ones too, and for a moment any that
    /// follow. Delete the addresses as soon as the receiver resolves.
    pub fn reset_clients(&self, vips: &[IpAddr]) -> oneshot::Receiver<()> {
        let (done, receiver) = oneshot::channel();
        let (vips, done) = (vips.to_vec(), Some(done));
        self.shared.workers[0].send(Order::ResetClients(Arc::new(Departure { vips, done })));
        receiver
    }

    /// The whole stick table, read a page at a time so that the relay never waits long.
    pub fn stick_entries(&self) -> Vec<StickEntry> {
        let now = Instant::now();
        let page = |start| {
            lock(&self.shared.balancer)
                .stick_table()
                .page(start, PAGE, now)
        };
        self.named((0..).step_by(PAGE).map_while(page).flatten())
    }

    /// Takes entries from a peer. They are not journalled.
    pub fn learn_stick_entries(&self, entries: Vec<StickEntry>) {
        for page in entries.chunks(PAGE) {
            let (mut balancer, now) = (lock(&self.shared.balancer), Instant::now());
            page.iter().for_each(|entry| balancer.learn(entry, now));
            drop(balancer);
            // The lock is not fair: a worker that waits for it needs a moment to take it.
            thread::yield_now();
        }
    }

    /// The open connections to a VIP.
    pub fn client_connections(&self) -> Vec<ClientConnection> {
        self.shared.journal.connections()
    }

    pub fn set_journalling(&self, enabled: bool) {
        self.shared.journal.set_enabled(enabled);
    }

    /// Resolves once [`Self::take_changes`] has something. For one waiter; safe to cancel.
    pub async fn changed(&self) {
        self.shared.journal.wait().await;
    }

    pub fn take_changes(&self) -> Changes {
        let (unread, now) = (self.shared.journal.take(), Instant::now());
        let look_up = |client| lock(&self.shared.balancer).stick_table().get(client, now);
        Changes {
            stuck: self.named(unread.stuck.into_iter().filter_map(look_up)),
            opened: unread.opened.into_iter().collect(),
            closed: unread.closed.into_iter().collect(),
            overflowed: unread.overflowed,
        }
    }

    fn named(&self, entries: impl Iterator<Item = Stuck>) -> Vec<StickEntry> {
        let balancer = lock(&self.shared.balancer);
        let names = balancer.backend_names();
        let names: HashMap<_, String> = names.map(|(id, name)| (id, name.into())).collect();
        drop(balancer);
        let name = |stuck: Stuck| {
            Some(StickEntry {
                client: stuck.client,
                backend: names.get(&stuck.backend)?.clone(),
                expires_in_ms: stuck.expires_in.as_millis() as u64,
            })
        };
        entries.filter_map(name).collect()
    }

    /// Changes the pool, and has the drains and the queue look at it again.
    fn change<T>(&self, change: impl FnOnce(&mut Balancer, Instant) -> T) -> T {
        let result = change(&mut lock(&self.shared.balancer), Instant::now());
        self.notice_change();
        result
    }

    fn notice_change(&self) {
        self.clock.unpark();
        self.shared.wake_queue();
    }
}

impl Observer for Proxy {
    fn report(&self, backend: &Backend, report: CheckReport) {
        let mut balancer = lock(&self.shared.balancer);
        let changed = balancer.report(backend, report, Instant::now());
        if let Some(capacity) = balancer.capacity() {
            self.shared
                .capacity
                .send_if_modified(|old| old.replace(capacity) != Some(capacity));
        }
        drop(balancer);
        if changed {
            self.notice_change();
        }
    }

    fn is_own_address(&self, address: SocketAddr) -> bool {
        self.shared.places.contains(address)
    }
}
