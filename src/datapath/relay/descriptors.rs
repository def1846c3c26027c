//! Keeps file descriptors in reserve for the checks, the election and the admin side.
//!
//! The kernel always gives out the lowest free number. So the relay needs no count: it gives
//! back any descriptor numbered within the reserve, which therefore stays free for others.
//! In the same way the `extraPorts` together leave the upper half of the numbers to the API.

use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::process::{Resource, getrlimit};
use socket2::Socket;

use crate::config::Service;
use crate::pool::Client;

/// The size of the reserve, unless that is over a quarter of the open-file limit.
const RESERVE: u64 = 512;

pub(super) struct Descriptors {
    limit: AtomicU64,
    service: Service,
}

impl Descriptors {
    pub fn of(service: Service) -> Self {
        let limit = AtomicU64::new(0);
        Self { limit, service }
    }

    pub fn may_keep(&self, descriptor: impl AsFd) -> bool {
        self.is_below(descriptor, |reserve| reserve)
    }

    /// A witness may dip into the reserve, or a full holder would look like a broken one.
    pub fn may_keep_for(&self, client: Client, descriptor: impl AsFd) -> bool {
        match client {
            Client::Regular(_) => self.may_keep(descriptor),
            Client::Witness(_) => self.is_below(descriptor, |reserve| reserve / 2),
        }
    }

    /// How many clients may stay in the reserve for a moment, while room is sought for them.
    pub fn overflow_room(&self) -> usize {
        let share = if self.service == Service::Api { 8 } else { 32 };
        (RESERVE.min(self.limit.load(Relaxed) / 4) / share) as usize
    }

    /// Gives a socket in the reserve a number that has come free. Returns whether it may be kept.
    pub fn bring_down(&self, socket: &mut Socket) -> bool {
        if !self.may_keep(&*socket)
            && let Ok(lower) = socket.try_clone()
        {
            *socket = lower;
        }
        self.may_keep(&*socket)
    }

    /// Reads the limit again: `prlimit` can change it while we run.
    pub fn refresh(&self) -> u64 {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        self.limit.store(limit, Relaxed);
        limit
    }

    fn is_below(&self, descriptor: impl AsFd, untouchable: fn(u64) -> u64) -> bool {
        let number = descriptor.as_fd().as_raw_fd() as u64;
        let fits = |limit: u64| match self.service {
            Service::Api => number < limit - untouchable(RESERVE.min(limit / 4)),
            Service::Other(_) => number < limit / 2,
        };
        fits(self.limit.load(Relaxed)) || fits(self.refresh())
    }
}
