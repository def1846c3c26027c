//! What the relay's threads have in common.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use rustix::event::{EventfdFlags, eventfd};
use socket2::Socket;

use super::client::ClientSocket;
use super::counters::Counters;
use super::descriptors::Descriptors;
use super::fairness::{Occupant, Place};
use super::pipes::Pipes;
use super::pressure::Pressure;
use super::settings::Settings;
use crate::datapath::ReleaseGuard;
use crate::pool::{Eviction, Heartbeat, Pool, Target};
use crate::sync::lock;

pub(super) enum Command {
    /// For the acceptor, from another thread that has emptied the backlog.
    Receive(Socket, SocketAddr),
    Serve(ClientSocket, Arc<Target>),
    Listen(Vec<Socket>),
    /// For the acceptor: a client that a worker could not serve after all.
    Return(ClientSocket),
    /// For the acceptor: a connection is over the limit.
    WantCensus,
    Census,
    /// For the acceptor: one worker's answer to a census.
    Occupants(Vec<Occupant>),
    /// Ends a connection, and serves the client in its place.
    GiveWay(Place, Option<ClientSocket>),
    Configure(Settings),
    Evict(Eviction),
    ResetClients(Arc<VipRelease>),
    /// Find out which clients are still there.
    VerifyClients,
    Housekeeping,
}

/// VIPs that are about to leave, once the last worker lets go of this.
pub(super) struct VipRelease {
    pub vips: Vec<IpAddr>,
    pub _guard: ReleaseGuard,
}

/// A worker, as other threads see it.
pub(super) struct Mailbox {
    commands: Mutex<Vec<Command>>,
    /// Polled edge-triggered, so it never needs reading.
    pub waker: OwnedFd,
    pub connections: AtomicUsize,
    pub heartbeat: Heartbeat,
}

impl Mailbox {
    pub fn new(heartbeat: Heartbeat) -> io::Result<Self> {
        Ok(Self {
            commands: Mutex::default(),
            waker: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            connections: AtomicUsize::new(0),
            heartbeat,
        })
    }

    pub fn send(&self, command: Command) {
        let mut commands = lock(&self.commands);
        let was_empty = commands.is_empty();
        commands.push(command);
        drop(commands);
        if was_empty {
            self.wake();
        }
    }

    pub fn wake(&self) {
        rustix::io::write(&self.waker, &1_u64.to_ne_bytes())
            .expect("2^64 wake-ups are out of reach");
    }

    /// A worker that is well reads its commands at once.
    pub fn is_behind(&self) -> bool {
        let is_routine = |command: &Command| matches!(command, Command::Housekeeping);
        lock(&self.commands).iter().any(is_routine)
    }

    pub fn take(&self) -> Vec<Command> {
        std::mem::take(&mut lock(&self.commands))
    }
}

pub(super) struct Shared {
    pub pool: Arc<Pool>,
    pub listeners: Mutex<Arc<[Socket]>>,
    pub counters: Counters,
    pub descriptors: Descriptors,
    pub pipes: Pipes,
    pub pressure: Pressure,
    pub is_closed: AtomicBool,
    /// The first worker also accepts.
    pub workers: Vec<Mailbox>,
}

impl Shared {
    pub fn listeners(&self) -> Arc<[Socket]> {
        lock(&self.listeners).clone()
    }

    pub fn close(&self) {
        self.is_closed.store(true, SeqCst);
        // This frees the port at once, while the threads may still hold the sockets for a moment.
        for listener in self.listeners().iter() {
            listener.shutdown(std::net::Shutdown::Read).ok();
        }
        self.workers.iter().for_each(Mailbox::wake);
    }

    pub fn broadcast(&self, command: impl Fn() -> Command) {
        self.workers
            .iter()
            .for_each(|worker| worker.send(command()));
    }

    /// Tells waiting clients that a slot may have come free.
    pub fn wake_queue(&self) {
        if self.counters.queued.load(SeqCst) > 0 {
            self.workers[0].wake();
        }
    }
}
