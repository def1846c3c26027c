//! The addresses at which `nodes: auto` looks for an unknown node, and why a look there fails.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use tracing::warn;

use super::Failure;
use crate::model::{Alarm, AlarmKind};

const MAX_LEADS: usize = 16;
/// A lead that still matters is followed again well within this time.
const REMEMBERED: Duration = Duration::from_secs(5);
/// While nodes start together, or the VIP moves, a call may fail for this long.
const PATIENCE: Duration = Duration::from_secs(4);

#[derive(Default)]
pub struct Leads(BTreeMap<IpAddr, Lead>);

#[derive(Default)]
struct Lead {
    is_followed: bool,
    failing: Option<Failing>,
}

struct Failing {
    since: Instant,
    last: Instant,
    failure: Failure,
    is_logged: bool,
}

impl Failing {
    fn is_current(&self, now: Instant) -> bool {
        now < self.last + REMEMBERED
    }

    fn alarm(&self, address: IpAddr) -> Option<Alarm> {
        let kind = match self.failure {
            Failure::WrongSecret => AlarmKind::WrongSecret,
            _ if self.last >= self.since + PATIENCE => AlarmKind::JoinFailed,
            _ => return None,
        };
        let message = format!("cannot join the holder at {address}: {}", self.failure);
        Some(Alarm { kind, message })
    }
}

impl Leads {
    /// Returns whether to call `address` now. [`Self::end`] must then follow.
    pub fn begin(&mut self, now: Instant, address: IpAddr) -> bool {
        self.0.retain(|_, lead| {
            lead.failing.take_if(|it| !it.is_current(now));
            lead.is_followed || lead.failing.is_some()
        });
        if self.0.len() >= MAX_LEADS && !self.0.contains_key(&address) {
            return false;
        }
        !std::mem::replace(&mut self.0.entry(address).or_default().is_followed, true)
    }

    pub fn record(&mut self, now: Instant, address: IpAddr, outcome: Result<(), Failure>) {
        let Some(lead) = self.0.get_mut(&address) else {
            return;
        };
        let earlier = lead.failing.take();
        lead.failing = outcome.err().map(|failure| Failing {
            since: earlier.as_ref().map_or(now, |it| it.since),
            last: now,
            failure,
            is_logged: earlier.is_some_and(|it| it.is_logged),
        });
        if let Some(failing) = lead.failing.as_mut().filter(|it| !it.is_logged)
            && let Some(alarm) = failing.alarm(address)
        {
            failing.is_logged = true;
            warn!("{}", alarm.message);
        }
    }

    pub fn end(&mut self, address: IpAddr) {
        if let Some(lead) = self.0.get_mut(&address) {
            lead.is_followed = false;
        }
    }

    pub fn alarms(&self, now: Instant) -> impl Iterator<Item = (IpAddr, Alarm)> {
        self.0.iter().filter_map(move |(&address, lead)| {
            let failing = lead.failing.as_ref().filter(|it| it.is_current(now))?;
            Some((address, failing.alarm(address)?))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leads_are_bounded_and_only_a_lasting_failure_is_an_alarm() {
        let (mut leads, now) = (Leads::default(), Instant::now());
        let address = |last: u8| IpAddr::from([192, 0, 2, last]);
        let begun = (0..=255).filter(|last| leads.begin(now, address(*last)));
        assert_eq!(begun.count(), MAX_LEADS);
        assert!(!leads.begin(now, address(0)), "one call at a time");

        leads.record(now, address(0), Err(Failure::HungUp));
        assert_eq!(leads.alarms(now).count(), 0);
        let later = now + PATIENCE;
        leads.record(later, address(0), Err(Failure::HungUp));
        assert_eq!(leads.alarms(later).count(), 1);
        assert_eq!(leads.alarms(later + REMEMBERED).count(), 0);

        leads.end(address(0));
        assert!(leads.begin(later + REMEMBERED, address(200)));
    }
}
