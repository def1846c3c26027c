//! The thread that acts on the passing of time, so that workers can sleep with no timer set.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tracing::warn;

use super::ending::Rejection;
use super::shared::{Command, Shared};
use crate::pool::HEARTBEAT;

/// The least time between two warnings about clients turned away for the same reason.
const WARNING_INTERVAL: Duration = Duration::from_secs(60);
/// Memory goes back to the system once this many connections, and half of all, have closed.
const RELEASE_THRESHOLD: usize = 256;

pub(super) fn run(shared: &Shared) {
    let mut warnings = Rejection::ALL.map(Warning::new);
    let mut high_water = 0;
    while !shared.is_closed.load(Relaxed) {
        let now = Instant::now();
        shared.broadcast(|| Command::Housekeeping);
        shared.pipes.close_one_idle();
        shared.pool.journal.forget_abandoned(now);
        warnings.iter_mut().for_each(|one| one.update(shared, now));

        let workers = shared.workers.iter();
        let open: usize = workers.map(|one| one.connections.load(Relaxed)).sum();
        high_water = high_water.max(open);
        if high_water - open >= RELEASE_THRESHOLD.max(open) {
            high_water = open;
            crate::sys::release_free_memory();
        }
        std::thread::sleep(HEARTBEAT.saturating_sub(now.elapsed()));
    }
}

struct Warning {
    rejection: Rejection,
    told: u64,
    told_at: Option<Instant>,
}

impl Warning {
    fn new(rejection: Rejection) -> Self {
        Self {
            rejection,
            told: 0,
            told_at: None,
        }
    }

    fn update(&mut self, shared: &Shared, now: Instant) {
        let total = shared.counters.rejected[self.rejection as usize].load(Relaxed);
        if total > self.told && self.told_at.is_none_or(|at| now >= at + WARNING_INTERVAL) {
            let (count, why) = (total - self.told, self.rejection.cause_and_fix());
            let noun = if count == 1 { "client" } else { "clients" };
            warn!("turned away {count} {noun}: {why}");
            (self.told, self.told_at) = (total, Some(now));
        }
    }
}
