//! Keeps file descriptors in reserve for the checks, the election and the admin side.
//!
//! The kernel always gives out the lowest free number. So the relay needs no count: it gives
//! back any descriptor numbered within the reserve, which therefore stays free for others.

use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::process::{Resource, getrlimit};

use crate::pool::Client;

/// The size of the reserve, unless that is over a quarter of the open-file limit.
const RESERVE: u64 = 512;

#[derive(Default)]
pub(super) struct Descriptors {
    limit: AtomicU64,
}

impl Descriptors {
    pub fn may_keep(&self, descriptor: impl AsFd) -> bool {
        self.is_below(descriptor, |reserve| reserve)
    }

    /// A witness may dip into the reserve, or a full holder would look like a broken one.
    pub fn may_keep_for(&self, client: Client, descriptor: impl AsFd) -> bool {
        match client {
            Client::Regular(_) => self.may_keep(descriptor),
            Client::Witness(_) => self.is_below(descriptor, |reserve| reserve - reserve / 4),
        }
    }

    /// Reads the limit again: `prlimit` can change it while we run.
    pub fn refresh(&self) -> u64 {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        self.limit.store(limit, Relaxed);
        limit
    }

    fn is_below(&self, descriptor: impl AsFd, untouchable: fn(u64) -> u64) -> bool {
        let number = descriptor.as_fd().as_raw_fd() as u64;
        let fits = |limit: u64| number < limit - untouchable(RESERVE.min(limit / 4));
        fits(self.limit.load(Relaxed)) || fits(self.refresh())
    }
}
