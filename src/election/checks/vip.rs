//! What a backup's probes of the VIP have found under one holder, whether or not its
//! advertisements arrive.

use std::time::{Duration, Instant};

use crate::election::ProbeResult;

const PERIOD: Duration = Duration::from_secs(1);
/// The period while probes go unanswered, so that no loss of packets can pass for a fault.
const PERIOD_IN_DOUBT: Duration = Duration::from_millis(200);
/// After this long the answer is known, and a struggling holder is spared the extra probes.
const LONGEST_DOUBT: Duration = Duration::from_secs(4);
/// No handshake on a LAN takes this long, unless it waits in a queue.
const SLOW_HANDSHAKE: Duration = Duration::from_millis(100);
/// A full queue empties now and then, without the load having ended.
const SLOW_REMEMBERED: Duration = Duration::from_secs(3);
const LONGEST_QUEUE: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct VipCheck {
    /// Probes that were sent earlier say nothing of this holder.
    since: Instant,
    pub next_probe: Instant,
    /// When the first probe since the last good answer was sent.
    pub unanswered_since: Option<Instant>,
    /// When this holder last gave a good answer.
    pub answered: Option<Instant>,
    /// When a handshake last completed.
    connected: Option<Instant>,
    /// When the newest probe that connected was sent.
    newest: Option<Instant>,
    /// When the slowest recent handshake ended, and how long it took.
    slow: Option<(Instant, Duration)>,
}

impl VipCheck {
    pub fn new(now: Instant) -> Self {
        Self {
            since: now,
            // The holder's announcement may still be on its way.
            next_probe: now + PERIOD_IN_DOUBT,
            unanswered_since: None,
            answered: None,
            connected: None,
            newest: None,
            slow: None,
        }
    }

    /// After a pause, the probes that were under way have measured only the pause.
    pub fn on_pause(&mut self, now: Instant) {
        (self.since, self.next_probe, self.unanswered_since) = (now, now, None);
    }

    pub fn on_probe_sent(&mut self, now: Instant) {
        let since = *self.unanswered_since.get_or_insert(now);
        let is_in_doubt = now < since + LONGEST_DOUBT;
        self.next_probe = now + if is_in_doubt { PERIOD_IN_DOUBT } else { PERIOD };
    }

    pub fn on_result(&mut self, now: Instant, asked: Instant, result: ProbeResult) {
        let is_good = match result {
            _ if asked < self.since => false,
            // A full link delays a backend's reply past any timeout, so the handshake must do.
            ProbeResult::Connected => self.on_handshake(now, asked),
            ProbeResult::Served => true,
            ProbeResult::Closed => {
                self.connected = Some(now);
                false
            }
            ProbeResult::Refused => false,
        };
        if is_good {
            (self.answered, self.unanswered_since) = (Some(now), None);
            self.next_probe = self.next_probe.max(asked + PERIOD);
        }
    }

    /// Returns whether it was slow.
    fn on_handshake(&mut self, now: Instant, asked: Instant) -> bool {
        self.connected = Some(now);
        // A probe whose first SYN was lost is slow too, but a later one has overtaken it.
        if self.newest > Some(asked) {
            return false;
        }
        self.newest = Some(asked);
        self.slow.take_if(|(at, _)| now >= *at + SLOW_REMEMBERED);
        let delay = (now - asked).min(LONGEST_QUEUE);
        if delay > SLOW_HANDSHAKE.max(self.queueing()) {
            self.slow = Some((now, delay));
        }
        delay > SLOW_HANDSHAKE
    }

    /// How long packets from the holder wait in its queue, if that is worth allowing for.
    pub fn queueing(&self) -> Duration {
        self.slow.map_or(Duration::ZERO, |(_, delay)| delay)
    }

    /// Whether probes have gone without a good answer for `span`, and for the queue's delay.
    pub fn has_failed_for(&self, now: Instant, span: Duration) -> bool {
        self.unanswered_since
            .is_some_and(|since| now >= since + span + self.queueing() * 2)
    }

    /// Whether the probes that fail get as far as a handshake.
    pub fn connects(&self, now: Instant) -> bool {
        let is_recent = |at: Instant| now < at + PERIOD * 2;
        self.connected >= self.unanswered_since && self.connected.is_some_and(is_recent)
    }
}
