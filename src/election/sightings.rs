//! What ARP shows a backup of the holder. No IP firewall sees it, so it tells a backup that has
//! gone deaf from one whose holder has died.

use std::time::{Duration, Instant};

use super::timing::{ARP_INTERVAL, ARP_SILENCE, BEACON};

/// The first question is asked twice within the master-down time.
const SECOND_QUESTION: Duration = Duration::from_millis(100);
/// While beacons come, they answer the question.
const BEACON_LATE: Duration = BEACON.saturating_add(Duration::from_millis(250));

#[derive(Debug, Default)]
pub(super) struct Sightings {
    /// The first and the last time that we asked, in the present doubt.
    asked: Option<(Instant, Instant)>,
    /// When the holder's kernel last spoke for the VIP, since we first asked.
    seen: Option<Instant>,
}

impl Sightings {
    /// Returns whether to ask now.
    pub fn ask_if_due(&mut self, now: Instant) -> bool {
        let is_due = self.asked.is_none_or(|(first, last)| {
            let gap = match first == last {
                true => SECOND_QUESTION,
                false => ARP_INTERVAL,
            };
            let has_spoken = self.seen.is_some_and(|at| now < at + BEACON_LATE);
            now >= last + gap && (first == last || !has_spoken)
        });
        if is_due {
            self.asked = Some((self.asked.map_or(now, |(first, _)| first), now));
        }
        is_due
    }

    pub fn on_seen(&mut self, now: Instant) {
        self.seen = self.asked.map(|_| now);
    }

    /// Until then, the holder's host counts as having the VIP.
    pub fn present_until(&self) -> Option<Instant> {
        self.seen.map(|at| at + ARP_SILENCE)
    }

    /// Several questions in a row went unanswered.
    pub fn is_absent(&self) -> bool {
        let has_asked = |(first, last): (Instant, Instant)| last >= first + ARP_INTERVAL * 2;
        self.seen.is_none() && self.asked.is_some_and(has_asked)
    }
}
