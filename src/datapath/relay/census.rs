//! Asks the workers who has the relay's connections. It is taken only while the relay is full, so
//! fairness costs nothing below the limit.

use std::time::{Duration, Instant};

use super::fairness::Occupant;
use super::shared::{Command, Shared};

/// The pause after a census, as a multiple of the time that it took,
const PAUSE_FACTOR: u32 = 10;
/// and at the least and at the most.
const PAUSES: (Duration, Duration) = (Duration::from_millis(2), Duration::from_millis(500));

pub(super) struct Census {
    pub started: Instant,
    /// The workers that have yet to answer.
    awaited: usize,
    occupants: Vec<Occupant>,
    pause_end: Instant,
}

impl Census {
    pub fn new(now: Instant) -> Self {
        Self {
            started: now,
            awaited: 0,
            occupants: Vec::new(),
            pause_end: now,
        }
    }

    /// When the next may start. `None` while one is under way.
    pub fn earliest(&self) -> Option<Instant> {
        (self.awaited == 0).then_some(self.pause_end)
    }

    pub fn start(&mut self, shared: &Shared, now: Instant) {
        (self.started, self.awaited) = (now, shared.workers.len());
        shared.broadcast(|| Command::Census);
    }

    /// Returns all the answers, with the last.
    pub fn on_answer(&mut self, occupants: Vec<Occupant>) -> Option<Vec<Occupant>> {
        self.occupants.extend(occupants);
        self.awaited -= 1;
        (self.awaited == 0).then(|| std::mem::take(&mut self.occupants))
    }

    /// Its result has been acted on.
    pub fn finish(&mut self, now: Instant) {
        self.pause_end = now + ((now - self.started) * PAUSE_FACTOR).clamp(PAUSES.0, PAUSES.1);
    }
}
