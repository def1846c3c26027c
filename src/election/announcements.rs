//! When a holder announces the VIP. Switches with ARP inspection shut a port that sends too much.

use std::time::{Duration, Instant};

use super::timing::{ANNOUNCE_BURST, ARP_INTERVAL, BEACON};

/// The most announcements in any second. One of them is kept for answering a rival.
const RATE: usize = 3;
/// A second, and a little for the frames' own delays.
const WINDOW: Duration = Duration::from_millis(1050);
/// The wait before the announcement of a claim is repeated, in case the first was lost.
const REPEAT_AFTER: Duration = Duration::from_millis(100);
/// An answer that came sooner could cross the announcement that it answers.
const ANSWER_GAP: Duration = Duration::from_millis(10);
const LONGEST_GAP: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(super) struct Announcements {
    claimed: Instant,
    /// The last few, oldest first.
    sent: [Option<Instant>; RATE],
    burst_until: Instant,
    /// When one is wanted outside the routine.
    extra: Option<Instant>,
}

impl Announcements {
    /// The first one is sent with the claim.
    pub fn begin(now: Instant, is_repeated: bool) -> Self {
        let mut announcements = Self {
            claimed: now,
            sent: [None; RATE],
            burst_until: now + ANNOUNCE_BURST,
            extra: None,
        };
        announcements.on_sent(now);
        announcements.extra = is_repeated.then_some(now + REPEAT_AFTER);
        announcements
    }

    pub fn on_sent(&mut self, now: Instant) {
        self.sent.rotate_left(1);
        self.sent[RATE - 1] = Some(now);
        self.extra = None;
    }

    pub fn prolong_burst(&mut self, now: Instant) {
        self.burst_until = now + ANNOUNCE_BURST;
    }

    /// Clients may just have been drawn to another host.
    pub fn want_one(&mut self, now: Instant) {
        self.prolong_burst(now);
        self.extra = Some(now.max(self.last() + ANSWER_GAP));
    }

    pub fn cancel_extra(&mut self) {
        self.extra = None;
    }

    /// When an extra one is wanted and the rate allows it.
    pub fn next_extra(&self) -> Option<Instant> {
        let allowed = self.sent[0].map(|oldest| oldest + WINDOW);
        self.extra
            .map(|wanted| wanted.max(allowed.unwrap_or(wanted)))
    }

    /// Whether a routine one is due by `soon`. A holder that `is_unheard` may be taking clients
    /// from one that it can't hear, so its gaps grow.
    pub fn is_due(&self, now: Instant, soon: Instant, is_unheard: bool) -> bool {
        let last = self.last();
        let gap = match now < self.burst_until {
            _ if is_unheard => ((last - self.claimed) * 3).clamp(BEACON, LONGEST_GAP),
            true => ARP_INTERVAL,
            false => BEACON,
        };
        soon >= last + gap && self.sent[1].is_none_or(|at| now >= at + WINDOW)
    }

    fn last(&self) -> Instant {
        self.sent[RATE - 1].unwrap_or(self.claimed)
    }
}
