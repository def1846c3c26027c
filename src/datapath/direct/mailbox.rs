//! How the daemon's other threads reach direct forwarding's, and what it tells them.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64};

use rustix::event::{EventfdFlags, eventfd};

use super::settings::{Peer, Settings};
use crate::datapath::ReleaseGuard;
use crate::model::{Alarm, ClientConnection, DirectMessage, DirectView, ForwardingStatus};
use crate::pool::Eviction;
use crate::sync::lock;

pub enum Command {
    Configure(Settings),
    PoolChanged,
    StickEntriesMoved,
    Evict(Eviction),
    Peers(Vec<Peer>),
    /// The named peer needs this node's whole list of clients.
    Welcome(String),
    Message(String, DirectMessage),
    SetHolder(bool),
    /// Connections that a former holder relayed.
    Reset(Vec<ClientConnection>),
    ReleaseVip(ReleaseGuard),
    Close,
}

/// A message for the named peer, or for all.
pub type Outgoing = (Option<String>, DirectMessage);

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct State {
    /// Without the count of connections.
    pub status: ForwardingStatus,
    pub view: Option<DirectView>,
    pub alarm: Option<Alarm>,
}

pub struct Mailbox {
    commands: Mutex<Vec<Command>>,
    pub waker: OwnedFd,
    pub has_rules: AtomicBool,
    pub open: AtomicU64,
    pub opened: AtomicU64,
    pub clients_reset: AtomicU64,
}

impl Mailbox {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            commands: Mutex::default(),
            waker: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            has_rules: AtomicBool::default(),
            open: AtomicU64::default(),
            opened: AtomicU64::default(),
            clients_reset: AtomicU64::default(),
        })
    }

    pub fn send(&self, command: Command) {
        let mut commands = lock(&self.commands);
        if commands.is_empty() {
            rustix::io::write(&self.waker, &1_u64.to_ne_bytes())
                .expect("it is read before the next write");
        }
        commands.push(command);
    }

    pub fn take(&self) -> Vec<Command> {
        let mut commands = lock(&self.commands);
        if !commands.is_empty() {
            let _ = rustix::io::read(&self.waker, &mut [0; 8]);
        }
        std::mem::take(&mut commands)
    }
}
