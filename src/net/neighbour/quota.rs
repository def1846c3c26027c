//! Keeps ARP frames under a rate. Switches with ARP inspection shut a port that exceeds theirs.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// A second, and a little for the frames' own delays.
const WINDOW: Duration = Duration::from_millis(1050);

#[derive(Debug)]
pub struct Quota {
    per_second: usize,
    sent: VecDeque<Instant>,
}

impl Quota {
    pub fn new(per_second: usize) -> Self {
        let sent = VecDeque::new();
        Self { per_second, sent }
    }

    /// Returns whether a frame may be sent, and counts it if so.
    pub fn take(&mut self, now: Instant) -> bool {
        self.sent.retain(|at| now < *at + WINDOW);
        let is_allowed = self.sent.len() < self.per_second;
        self.sent.extend(is_allowed.then_some(now));
        is_allowed
    }
}
