//! Whether any IP packet reaches this node. One that hears nothing can't tell dead peers from its
//! own deafness, so it holds the VIP in a way that takes no client from a better holder.

use std::time::{Duration, Instant};

/// Longer than the routine probes are apart, and than they take to fail.
const LOST_AFTER: Duration = Duration::from_millis(7500);
/// A backup asks once a second.
const UNANSWERED_AFTER: Duration = Duration::from_millis(2500);
/// A peer channel that outlasts this much silence is not silent.
pub const CHANNEL_SILENCE: Duration = Duration::from_millis(3500);

#[derive(Debug, Default)]
pub struct Hearing {
    contact: Contact,
    last: Option<Instant>,
    last_answer: Option<Instant>,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
enum Contact {
    #[default]
    None,
    /// Only advertisements have arrived, and a holder expects none. So silence proves nothing.
    OneWay,
    TwoWay,
}

impl Hearing {
    pub fn on_advert(&mut self, now: Instant) {
        self.last = Some(now);
        let is_answered = self
            .last_answer
            .is_some_and(|at| now < at + UNANSWERED_AFTER);
        if self.contact == Contact::None || !is_answered {
            self.contact = Contact::OneWay;
        }
    }

    /// Another host has answered, no earlier than `at`.
    pub fn on_answer(&mut self, at: Instant) {
        (self.contact, self.last) = (Contact::TwoWay, self.last.max(Some(at)));
        self.last_answer = self.last_answer.max(Some(at));
    }

    /// Every node was probed at `since`, and has had time to answer.
    pub fn on_probes_ended(&mut self, since: Instant) {
        if self.contact == Contact::TwoWay && !self.has_heard_since(since) {
            self.contact = Contact::None;
        }
    }

    /// Nothing answers while advertisements arrive, so later silence is no news.
    pub fn expect_no_answers(&mut self) {
        self.contact = Contact::OneWay;
    }

    pub fn review(&mut self, now: Instant, has_peers: bool) {
        let is_older_than = |span: Duration| self.last.is_some_and(|at| now >= at + span);
        match self.contact {
            Contact::None if has_peers && is_older_than(CHANNEL_SILENCE * 2) => {
                self.contact = Contact::TwoWay;
            }
            Contact::TwoWay if !has_peers && is_older_than(LOST_AFTER) => {
                self.contact = Contact::None;
            }
            _ => {}
        }
    }

    pub fn has_heard_since(&self, since: Instant) -> bool {
        self.last >= Some(since)
    }

    pub fn is_lost(&self) -> bool {
        self.contact == Contact::None
    }
}
