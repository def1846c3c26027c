//! Whether steered packets reach another node, judged from the answers to probes. It reads no
//! clock.
//!
//! A node's rules answer, not its daemon, so a node counts as live while its host is.

use std::time::{Duration, Instant};

const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// The time between probes while all is well.
pub const INTERVAL: Duration = ms(250);
/// A node that has missed this many probes in a row gets no new connections. That must be known
/// before a client repeats its SYN, a second later.
const SUSPECT_AFTER: u32 = 6;
const RETRY: Duration = ms(20);
const HURRIED_RETRY: Duration = ms(5);
const SUSPECT_RETRY: Duration = ms(50);
/// A node that has missed every probe for this long has lost its connections.
pub const SILENT_AFTER: Duration = ms(1000);
/// So that a pause of this process is not taken for silence.
const SILENT_AFTER_PROBES: u32 = 12;
/// The kernel gives an answer's age in ticks of up to 10 ms.
const AGE_ERROR: Duration = ms(12);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// It has not been probed for long enough to say.
    Unknown,
    Answers {
        is_listening: bool,
    },
    Suspect,
    Silent {
        since: Instant,
    },
}

#[derive(Debug)]
pub struct Host {
    reach: Reach,
    answered: Option<Instant>,
    /// The first and the last of the probes that have no answer yet.
    unanswered: Option<(Instant, Instant)>,
    missed: u32,
    waited: Duration,
    is_hurried: bool,
}

impl Default for Host {
    fn default() -> Self {
        Self {
            reach: Reach::Unknown,
            answered: None,
            unanswered: None,
            missed: 0,
            waited: Duration::ZERO,
            is_hurried: true,
        }
    }
}

impl Host {
    pub fn reach(&self) -> Reach {
        self.reach
    }

    /// It has missed enough probes for its connections to be in doubt.
    pub fn is_lost(&self) -> bool {
        matches!(self.reach, Reach::Suspect | Reach::Silent { .. })
    }

    pub fn on_probe(&mut self, now: Instant) {
        self.unanswered = Some((self.unanswered.map_or(now, |(first, _)| first), now));
    }

    /// Takes in the time and the content of its latest answer, new or not.
    pub fn review(&mut self, latest: Option<(Instant, bool)>, now: Instant) {
        let Some((first, last)) = self.unanswered else {
            return;
        };
        let is_new = |(at, _): &(Instant, bool)| {
            *at + AGE_ERROR >= first && self.answered.is_none_or(|known| *at > known + AGE_ERROR)
        };
        if let Some((at, is_listening)) = latest.filter(is_new) {
            *self = Self {
                reach: Reach::Answers { is_listening },
                answered: Some(at),
                is_hurried: false,
                ..Self::default()
            };
            return;
        }
        self.missed = self.missed.saturating_add(1);
        self.waited += (now - last).min(INTERVAL);
        let is_silent = self.waited >= SILENT_AFTER && self.missed >= SILENT_AFTER_PROBES;
        self.reach = match self.reach {
            Reach::Suspect if is_silent => Reach::Silent { since: now },
            Reach::Unknown | Reach::Answers { .. } if self.missed >= SUSPECT_AFTER => {
                Reach::Suspect
            }
            unchanged => unchanged,
        };
    }

    /// Its apiserver has just refused a client, which is sooner than the next probe would tell.
    pub fn on_refusal(&mut self, now: Instant) {
        if let Reach::Answers { is_listening } = &mut self.reach {
            (*is_listening, self.answered, self.unanswered) = (false, Some(now), None);
        }
    }

    /// There is reason to think that it has just gone.
    pub fn hurry(&mut self) {
        self.is_hurried = true;
    }

    /// The time from one probe to the next.
    pub fn interval(&self) -> Duration {
        match self.reach {
            Reach::Silent { .. } => INTERVAL,
            Reach::Suspect => SUSPECT_RETRY,
            _ if self.is_hurried => HURRIED_RETRY,
            _ if self.missed > 0 => RETRY,
            _ => INTERVAL,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LISTENING: Reach = Reach::Answers { is_listening: true };

    /// Probes for `time`, with an answer to each probe that `answers` picks by its number.
    fn probe(host: &mut Host, now: &mut Instant, time: Duration, answers: impl Fn(u32) -> bool) {
        let end = *now + time;
        for number in 0.. {
            if *now >= end {
                break;
            }
            host.on_probe(*now);
            let latest = if answers(number) {
                Some(*now)
            } else {
                host.answered
            };
            *now += host.interval();
            host.review(latest.map(|at| (at, true)), *now);
        }
    }

    fn answering() -> (Host, Instant) {
        let (mut host, mut now) = (Host::default(), Instant::now());
        probe(&mut host, &mut now, ms(1000), |_| true);
        assert_eq!(host.reach(), LISTENING);
        (host, now)
    }

    #[test]
    fn a_dead_host_is_suspect_after_350_ms_and_silent_after_a_second() {
        let (mut host, mut now) = answering();
        probe(&mut host, &mut now, ms(330), |_| false);
        assert_eq!(host.reach(), LISTENING);
        probe(&mut host, &mut now, ms(20), |_| false);
        assert_eq!(host.reach(), Reach::Suspect);
        probe(&mut host, &mut now, ms(600), |_| false);
        assert_eq!(host.reach(), Reach::Suspect);
        probe(&mut host, &mut now, ms(50), |_| false);
        assert_eq!(host.reach(), Reach::Silent { since: now });
    }

    #[test]
    fn losing_five_probes_in_six_raises_no_doubt() {
        let (mut host, mut now) = answering();
        for _ in 0..100 {
            probe(&mut host, &mut now, ms(350), |number| number == 5);
            assert_eq!(host.reach(), LISTENING);
        }
    }

    #[test]
    fn a_pause_of_the_prober_is_not_silence() {
        let (mut host, now) = answering();
        host.on_probe(now);
        host.review(None, now + ms(60_000));
        assert_eq!(host.reach(), LISTENING);
    }

    #[test]
    fn an_answer_from_before_a_refusal_does_not_undo_it() {
        let (mut host, now) = answering();
        host.on_probe(now);
        host.on_refusal(now + ms(100));
        host.review(Some((now, true)), now + INTERVAL);
        assert_eq!(
            host.reach(),
            Reach::Answers {
                is_listening: false
            }
        );
    }
}
