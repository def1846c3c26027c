//! Times one backend's drain, and spreads its closes.

use std::time::{Duration, Instant};

/// The longest time over which a drained backend's connections are closed, so that their
/// clients don't all reconnect at once. A shorter `timeouts.drain` shortens it.
const LONGEST_SPREAD: Duration = Duration::from_secs(5);

/// The time that a backend has been draining while its clients had somewhere else to go.
#[derive(Debug, Default)]
pub(super) struct DrainTimer {
    elapsed: Duration,
    running_since: Option<Instant>,
    /// Fractions of a connection that earlier steps were due to close.
    carried: f64,
}

impl DrainTimer {
    /// Returns how many of the `open` connections are now due.
    pub fn advance(&mut self, runs: bool, open: usize, limit: Duration, now: Instant) -> usize {
        let before = self.elapsed.max(limit);
        if let Some(since) = self.running_since.filter(|_| runs) {
            self.elapsed += now.saturating_duration_since(since);
        }
        self.running_since = runs.then_some(now);
        let end = limit + limit.min(LONGEST_SPREAD);
        if !runs || self.elapsed < limit {
            return 0;
        }
        if self.elapsed >= end {
            return open;
        }
        self.carried += open as f64 * (self.elapsed - before).div_duration_f64(end - before);
        let due = self.carried as usize;
        self.carried = self.carried.fract();
        due
    }
}
