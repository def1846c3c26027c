//! What the relay's threads have in common.

use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::event::{EventfdFlags, eventfd};
use tokio::sync::oneshot;

use super::descriptors::Descriptors;
use super::ending::Rejection;
use super::journal::Journal;
use super::listeners::Places;
use super::pipes::Pipes;
use super::visitor::Visitor;
use crate::config::Config;
use crate::model::Capacity;
use crate::pool::{Balancer, Eviction, Target};

/// A panic ends the process, so nobody sees what a poisoned lock guards for long.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The part of the config that the workers read. Each has its own copy.
#[derive(Clone)]
pub(super) struct Settings {
    pub connect_timeout: Duration,
    pub queue_timeout: Duration,
    pub idle_timeout: Option<Duration>,
    pub retries: usize,
    pub max_queue: usize,
    pub logs_access: bool,
    pub vips: Vec<IpAddr>,
    pub nodes: Vec<IpAddr>,
}

impl From<&Config> for Settings {
    fn from(config: &Config) -> Self {
        let nodes = config.nodes.iter();
        let nodes = nodes.flat_map(|node| [Some(node.address), node.secondary_address]);
        Self {
            connect_timeout: config.timeouts.connect.0,
            queue_timeout: config.timeouts.queue.0,
            idle_timeout: config.timeouts.idle.0,
            retries: config.retries as usize,
            max_queue: config.max_queue as usize,
            logs_access: config.log.access,
            vips: config.vip_addresses(),
            nodes: nodes.flatten().map(|address| address.0).collect(),
        }
    }
}

pub(super) enum Order {
    Serve(Visitor, Arc<Target>),
    Configure(Settings),
    /// The count is what the workers have yet to close, between them.
    Evict(Eviction, Arc<AtomicUsize>),
    ResetClients(Arc<Departure>),
    Tidy,
}

/// VIPs that are about to leave. The caller hears when the last worker lets go of this.
pub(super) struct Departure {
    pub vips: Vec<IpAddr>,
    pub done: Option<oneshot::Sender<()>>,
}

impl Drop for Departure {
    fn drop(&mut self) {
        if let Some(done) = self.done.take() {
            done.send(()).ok();
        }
    }
}

/// A worker, as other threads see it.
pub(super) struct Mailbox {
    orders: Mutex<Vec<Order>>,
    /// Polled edge-triggered, so it never needs reading.
    pub bell: OwnedFd,
    pub connections: AtomicUsize,
    pub heartbeat: crate::pool::Heartbeat,
}

impl Mailbox {
    pub fn new(heartbeat: crate::pool::Heartbeat) -> io::Result<Self> {
        Ok(Self {
            orders: Mutex::default(),
            bell: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            connections: AtomicUsize::new(0),
            heartbeat,
        })
    }

    pub fn send(&self, order: Order) {
        let mut orders = lock(&self.orders);
        let was_empty = orders.is_empty();
        orders.push(order);
        drop(orders);
        if was_empty {
            self.ring();
        }
    }

    pub fn ring(&self) {
        rustix::io::write(&self.bell, &1_u64.to_ne_bytes()).expect("2^64 rings are out of reach");
    }

    pub fn take(&self) -> Vec<Order> {
        std::mem::take(&mut lock(&self.orders))
    }
}

#[derive(Default)]
pub(super) struct Counters {
    pub accepted: AtomicU64,
    pub queued: AtomicU64,
    pub queued_peak: AtomicU64,
    pub witnesses: AtomicUsize,
    pub rejected: [AtomicU64; Rejection::ALL.len()],
}

pub(super) struct Shared {
    pub balancer: Mutex<Balancer>,
    pub capacity: tokio::sync::watch::Sender<Option<Capacity>>,
    pub counters: Counters,
    pub descriptors: Descriptors,
    pub journal: Journal,
    pub pipes: Pipes,
    pub places: Places,
    pub watchdog: Arc<crate::pool::Watchdog>,
    /// The first worker also accepts.
    pub workers: Vec<Mailbox>,
}

impl Shared {
    /// Runs `decide` on the balancer, and journals the stick entry that it may write.
    pub fn decide<T>(&self, decide: impl FnOnce(&mut Balancer) -> T) -> T {
        let mut balancer = lock(&self.balancer);
        let decision = decide(&mut balancer);
        let stuck = balancer.take_stuck();
        drop(balancer);
        if let Some(client) = stuck {
            self.journal.stuck(client);
        }
        decision
    }

    pub fn broadcast(&self, order: impl Fn() -> Order) {
        self.workers.iter().for_each(|worker| worker.send(order()));
    }

    pub fn evict(&self, evictions: Vec<Eviction>) {
        for eviction in evictions {
            let left = Arc::new(AtomicUsize::new(eviction.count));
            self.broadcast(|| Order::Evict(eviction.clone(), left.clone()));
        }
    }

    /// Tells waiting clients that a slot may have come free.
    pub fn wake_queue(&self) {
        if self.counters.queued.load(SeqCst) > 0 {
            self.workers[0].ring();
        }
    }
}
