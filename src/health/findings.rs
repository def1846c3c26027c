//! Turns a run of probes into a backend's confirmed trouble. No socket and no clock here.

use crate::model::{Finding, Trouble};

/// A trouble is confirmed when this many of the last [`WINDOW`] trials have met it.
const CONFIRMING: usize = 3;
const WINDOW: usize = 5;
/// The passes in a row that end a trouble. Each relapse doubles them, so that a backend which
/// fails only now and then does not come and go.
const FEWEST_PASSES: u32 = 5;
const MOST_PASSES: u32 = 160;
/// After this many passes in a row, a failure is no relapse.
const FORGIVING_PASSES: u32 = 200;

#[derive(Default)]
pub(super) struct Trials {
    /// The newest first.
    recent: [Option<Trouble>; WINDOW],
    confirmed: Option<Trouble>,
    passes: u32,
    passes_needed: u32,
}

impl Trials {
    pub fn record(&mut self, met: Option<Trouble>) -> Finding {
        self.recent.rotate_right(1);
        self.recent[0] = met;
        self.passes = met.map_or(self.passes.saturating_add(1), |_| 0);
        let times = self.recent.iter().filter(|one| **one == met).count();
        if met.is_some() && times >= CONFIRMING {
            if self.confirmed.is_none() {
                self.passes_needed = (self.passes_needed * 2).clamp(FEWEST_PASSES, MOST_PASSES);
            }
            self.confirmed = met;
        } else if self.passes >= self.passes_needed {
            self.confirmed = None;
        }
        if self.passes >= FORGIVING_PASSES {
            self.passes_needed = 0;
        }
        Finding {
            latest: met,
            confirmed: self.confirmed,
        }
    }
}

/// It takes two checks, so that certificates which expire together are all seen to, before any
/// backend is taken out. A backend's first check counts at once.
pub(super) fn after_certificate(before: Option<Finding>, met: Option<Trouble>) -> Finding {
    Finding {
        latest: met,
        confirmed: met.filter(|_| before.is_none_or(|before| before.latest.is_some())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plays trials (pass, fail), and spells whether a trouble stands after each.
    fn play(results: &str) -> String {
        let mut trials = Trials::default();
        let step = |letter| {
            let met = (letter == 'f').then_some(Trouble::ResetsRequests);
            trials.record(met).confirmed.map_or('.', |_| 'T')
        };
        results.chars().map(step).collect()
    }

    #[test]
    fn three_failures_in_five_begin_a_trouble_and_five_passes_end_it() {
        assert_eq!(play("ffpppffppp"), "..........");
        assert_eq!(play("fpfpfppppfppppp"), "....TTTTTTTTTT.");
    }

    #[test]
    fn a_relapse_lasts_twice_as_long_until_it_is_forgiven() {
        let lengths = |passes_between: usize| {
            let episode = format!("fff{}", "p".repeat(passes_between));
            let spelled = play(&episode.repeat(7));
            let runs = spelled.split('.').map(str::len);
            Vec::from_iter(runs.filter(|length| *length > 0))
        };
        assert_eq!(lengths(199), [5, 10, 20, 40, 80, 160, 160]);
        assert_eq!(lengths(200), [5; 7]);
    }

    #[test]
    fn a_certificate_that_expires_in_service_is_confirmed_by_the_next_check() {
        let expired = Some(Trouble::CertificateExpired);
        assert_eq!(after_certificate(None, expired).confirmed, expired);
        let first = after_certificate(Some(Finding::default()), expired);
        let second = after_certificate(Some(first), expired);
        assert_eq!([first.confirmed, second.confirmed], [None, expired]);
        assert_eq!(after_certificate(Some(second), None), Finding::default());
    }
}
