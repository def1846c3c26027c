//! Tells a stuck data path from a busy one.
//!
//! The data path's threads touch only atomics here, so one that is stuck can't block the watchdog.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::sync::lock;

/// The most time between two beats of a thread that is well, and the time between two checks.
pub const HEARTBEAT: Duration = Duration::from_millis(500);
/// A check counts this much early, so that its caller needn't wake up just for it.
const LEAD: Duration = Duration::from_millis(125);
/// Counting checks, and not the time, excuses a process that was paused as a whole.
const MOST_MISSED: u32 = 8;

#[derive(Debug, Default)]
pub struct Watchdog(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    threads: Vec<Heartbeat>,
    next_check: Option<Instant>,
    missed: u32,
}

/// One thread's proof of life.
#[derive(Debug, Clone, Default)]
pub struct Heartbeat(Arc<AtomicBool>);

impl Heartbeat {
    pub fn beat(&self) {
        self.0.store(true, Relaxed);
    }
}

impl Watchdog {
    /// The thread that takes the result must beat once in every [`HEARTBEAT`].
    pub fn register(&self) -> Heartbeat {
        let heartbeat = Heartbeat::default();
        lock(&self.0).threads.push(heartbeat.clone());
        heartbeat
    }

    /// Whether some thread has stopped beating. Call it every [`HEARTBEAT`], from any number of
    /// threads: calls that come sooner don't make it more impatient.
    pub fn is_stalled(&self, now: Instant) -> bool {
        let mut state = lock(&self.0);
        let due = state.next_check.unwrap_or(now);
        if now + LEAD >= due {
            state.next_check = Some(due.max(now) + HEARTBEAT);
            if state.threads.iter().all(|one| one.0.load(Relaxed)) {
                for one in &state.threads {
                    one.0.store(false, Relaxed);
                }
                state.missed = 0;
            } else {
                state.missed = state.missed.saturating_add(1);
            }
        }
        state.missed >= MOST_MISSED
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[allow(clippy::disallowed_methods, reason = "virtual time needs a start")]
    fn one_silent_thread_is_a_stall_after_eight_checks_however_many_callers_ask() {
        let (watchdog, start) = (Watchdog::default(), Instant::now());
        let (well, stuck) = (watchdog.register(), watchdog.register());
        let first_stalled = (0..100).find(|tenth| {
            well.beat();
            watchdog.is_stalled(start + HEARTBEAT * *tenth / 10)
        });
        assert_eq!(first_stalled, Some(68));
        stuck.beat();
        assert!(!watchdog.is_stalled(start + HEARTBEAT * 8));
        assert!(!watchdog.is_stalled(start + HEARTBEAT * 1000), "a pause");
    }
}
