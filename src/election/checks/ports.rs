//! Which nodes' service ports accept this node's probes. A node can't test its own firewall, so it
//! learns from the others whether clients could reach it.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

const ROUTINE_PERIOD: Duration = Duration::from_secs(5);
const URGENT_PERIOD: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(200);
/// A port that leaves a probe unanswered this long is no longer vouched for.
const DOUBTFUL_AFTER: Duration = Duration::from_millis(350);
const CLOSED_AFTER: Duration = Duration::from_millis(1800);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    Routine,
    /// Since then, so that what was found earlier no longer counts.
    Urgent(Instant),
}

#[derive(Debug, Default)]
pub struct PortChecks(BTreeMap<IpAddr, Port>);

#[derive(Debug, Default)]
struct Port {
    asked: Option<Instant>,
    unanswered_since: Option<Instant>,
    accepted: Option<Instant>,
    /// The first and the last of an unbroken run of answers from a backend.
    served: Option<(Instant, Instant)>,
}

impl Port {
    fn is_due(&self, now: Instant, pace: Pace) -> bool {
        let Some(asked) = self.asked else {
            return true;
        };
        let period = match (self.unanswered_since, pace) {
            (_, Pace::Urgent(since)) if asked < since => Duration::ZERO,
            (Some(since), _) if now < since + CLOSED_AFTER => RETRY,
            (Some(_), _) | (None, Pace::Urgent(_)) => URGENT_PERIOD,
            (None, Pace::Routine) => ROUTINE_PERIOD,
        };
        now >= asked + period
    }

    fn serves_since(&self, now: Instant) -> Option<Instant> {
        let (first, last) = self.served?;
        (now < last + URGENT_PERIOD * 5 / 2).then_some(first)
    }

    fn is_open(&self, now: Instant) -> Option<bool> {
        match self.unanswered_since {
            Some(since) if now >= since + CLOSED_AFTER => Some(false),
            Some(since) if now >= since + DOUBTFUL_AFTER => None,
            _ => self.accepted.map(|_| true),
        }
    }
}

impl PortChecks {
    /// Forgets every address but `targets`, and calls `probe` for each of those that is due.
    pub fn run(
        &mut self,
        now: Instant,
        targets: &[IpAddr],
        pace: Pace,
        mut probe: impl FnMut(IpAddr),
    ) {
        self.0.retain(|address, _| targets.contains(address));
        for &target in targets {
            let port = self.0.entry(target).or_default();
            if port.is_due(now, pace) {
                port.asked = Some(now);
                port.unanswered_since.get_or_insert(now);
                probe(target);
            }
        }
    }

    pub fn on_accepted(&mut self, now: Instant, address: IpAddr, serves: bool) {
        if let Some(port) = self.0.get_mut(&address) {
            (port.accepted, port.unanswered_since) = (Some(now), None);
            if serves {
                port.served = Some((port.serves_since(now).unwrap_or(now), now));
            }
        }
    }

    /// `None` while that is in doubt.
    pub fn is_open(&self, now: Instant, address: IpAddr) -> Option<bool> {
        self.0.get(&address)?.is_open(now)
    }

    pub fn has_accepted_since(&self, address: IpAddr, since: Instant) -> bool {
        self.0.get(&address).and_then(|port| port.accepted) >= Some(since)
    }

    /// Since when backends have answered the urgent probes through `address`.
    pub fn serves_since(&self, now: Instant, address: IpAddr) -> Option<Instant> {
        self.0.get(&address)?.serves_since(now)
    }

    /// A daemon that has just started there is judged afresh.
    pub fn forget(&mut self, address: IpAddr) {
        self.0.remove(&address);
    }

    /// After a pause, the answers that were not waited for are not missed.
    pub fn on_pause(&mut self, now: Instant) {
        for port in self.0.values_mut() {
            port.unanswered_since
                .take_if(|since| now < *since + CLOSED_AFTER * 2);
            port.asked = None;
        }
    }

    pub fn findings(&self, now: Instant) -> impl Iterator<Item = (IpAddr, bool)> {
        let finding = move |(address, port): (&IpAddr, &Port)| Some((*address, port.is_open(now)?));
        self.0.iter().filter_map(finding)
    }
}
