//! The thread that acts on the passing of time, so that workers can sleep with no timer set.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tracing::{info, warn};

use super::ending::Rejection;
use super::shared::{Order, Shared};

/// The time between tidyings, which are also the workers' proof of life.
pub const HEARTBEAT: Duration = Duration::from_millis(500);
/// The time between the steps of a drain or a rebalance.
const BUSY_STEP: Duration = Duration::from_millis(100);
/// The least time between two warnings about clients turned away for the same reason.
const WARNING_INTERVAL: Duration = Duration::from_secs(60);
/// Memory goes back to the system once this many connections, and half of all, have closed.
const RELEASE_THRESHOLD: usize = 256;

/// Unparking the thread makes it step at once.
pub(super) fn run(shared: &Shared) {
    let mut next_tidy = Instant::now();
    let mut warnings = Rejection::ALL.map(Warning::new);
    let mut high_water = 0;
    loop {
        let now = Instant::now();
        let step = shared.decide(|balancer| balancer.step(now));
        shared.evict(step.evictions);
        if let Some(count) = step.rebalancing {
            info!("connections have stayed uneven, so a rebalance will close {count}");
        }
        if now >= next_tidy {
            next_tidy = now + HEARTBEAT;
            shared.broadcast(|| Order::Tidy);
            shared.pipes.close_one_idle();
            warnings.iter_mut().for_each(|one| one.update(shared, now));

            let workers = shared.workers.iter();
            let open: usize = workers.map(|one| one.connections.load(Relaxed)).sum();
            high_water = high_water.max(open);
            if high_water - open >= RELEASE_THRESHOLD.max(open) {
                high_water = open;
                crate::sys::release_free_memory();
            }
        }
        let rest = next_tidy - now;
        std::thread::park_timeout(if step.busy { rest.min(BUSY_STEP) } else { rest });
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
