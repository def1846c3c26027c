//! Two holders that can't hear each other's advertisements still see each other by ARP.
//!
//! A holder can't dial a VIP that it has itself, so announcements stand in for the witness: a
//! holder that serves answers a rival by announcing, and one with no backend keeps quiet. A killed
//! or frozen one can't announce, and its lease soon ends.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::settings::Situation;
use super::{Action, Speaker};

/// Announcements that crossed ours on the wire are no answer to them.
const ANSWER_AFTER: Duration = Duration::from_millis(200);
/// Three probes in a row without an answer.
const GONE_AFTER: Duration = Duration::from_millis(800);
/// Longer than a lease can last: a rival that stays this long is running, and is not going to
/// yield. It may be keepalived, which looks at no ARP.
const STUBBORN_AFTER: Duration = Duration::from_secs(4);
/// Lets the lower rank give in first, where each finds the other stubborn.
const SENIORITY: Duration = Duration::from_secs(1);
const MAX_RIVALS: usize = 16;

#[derive(Debug, Default)]
pub(super) struct Rivals(Vec<Rival>);

#[derive(Debug, Clone, Copy)]
struct Rival {
    speaker: Speaker,
    first: Instant,
    last: Instant,
}

impl Rival {
    fn age(&self) -> Duration {
        self.last - self.first
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// Advertise now, so that VRRP settles it if it can.
    New,
    Stay,
    Yield,
}

impl Rivals {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn stubborn(&self) -> Option<Speaker> {
        let rival = self.0.iter().find(|rival| rival.age() > STUBBORN_AFTER)?;
        Some(rival.speaker)
    }

    pub fn on_sighting(
        &mut self,
        now: Instant,
        speaker: Speaker,
        is_announcement: bool,
        situation: &Situation,
    ) -> Verdict {
        let Some(rival) = self
            .0
            .iter_mut()
            .find(|rival| rival.speaker.mac == speaker.mac)
        else {
            if self.0.len() >= MAX_RIVALS {
                return Verdict::Stay;
            }
            self.0.push(Rival {
                speaker,
                first: now,
                last: now,
            });
            return Verdict::New;
        };
        (rival.speaker, rival.last) = (speaker, now);
        let Some(is_outranked) = situation.is_outranked_by(speaker) else {
            return Verdict::Stay;
        };
        let it_serves = is_announcement && rival.age() >= ANSWER_AFTER;
        let yields = match situation.lacks_backend() {
            false => it_serves && is_outranked,
            true => it_serves || (is_outranked && rival.age() > STUBBORN_AFTER),
        };
        if yields {
            Verdict::Yield
        } else {
            Verdict::Stay
        }
    }

    /// Forgets rivals that have gone, and asks whether the stubborn ones serve.
    pub fn review(&mut self, now: Instant, situation: &Situation, out: &mut Vec<Action>) {
        self.0.retain(|rival| now < rival.last + GONE_AFTER);
        out.extend(self.suspects(situation).map(Action::WitnessRival));
    }

    pub fn suspects(&self, situation: &Situation) -> impl Iterator<Item = IpAddr> {
        self.0.iter().filter_map(|rival| {
            let patience = match situation.is_outranked_by(rival.speaker)? {
                true => STUBBORN_AFTER,
                false => STUBBORN_AFTER + SENIORITY,
            };
            rival.speaker.node.filter(|_| rival.age() > patience)
        })
    }
}
