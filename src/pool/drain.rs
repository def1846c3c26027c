//! Decides when a backend's open connections have to go.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Balancer, Target};
use crate::model::{AdminState, Health};

/// The longest time over which a drained backend's connections are closed, so that their
/// clients don't all reconnect at once. A shorter `timeouts.drain` shortens it.
const LONGEST_SPREAD: Duration = Duration::from_secs(5);

/// Connections for the relay to close now.
#[derive(Debug, Clone)]
pub struct Eviction {
    pub target: Arc<Target>,
    pub count: usize,
    pub cause: Cause,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    Drained,
    Silent,
    Rebalanced,
    Operator,
}

impl Eviction {
    pub(super) fn all(target: &Arc<Target>, cause: Cause) -> Self {
        Self {
            target: target.clone(),
            count: usize::MAX,
            cause,
        }
    }
}

/// The time that a backend has been draining while its clients had somewhere else to go.
#[derive(Debug, Default)]
pub(super) struct DrainClock {
    elapsed: Duration,
    running_since: Option<Instant>,
    /// Fractions of a connection that earlier steps were due to close.
    carried: f64,
}

impl DrainClock {
    /// Returns how many of the `open` connections are now due.
    fn advance(&mut self, runs: bool, open: usize, limit: Duration, now: Instant) -> usize {
        let before = self.elapsed.max(limit);
        if let Some(since) = self.running_since.filter(|_| runs) {
            self.elapsed += now.saturating_duration_since(since);
        }
        self.running_since = runs.then_some(now);
        let end = limit + limit.min(LONGEST_SPREAD);
        if !runs || self.elapsed < limit {
            return 0;
        }
        if self.elapsed >= end {
            return open;
        }
        self.carried += open as f64 * (self.elapsed - before).div_duration_f64(end - before);
        let due = self.carried as usize;
        self.carried = self.carried.fract();
        due
    }
}

/// A target that a reload or a new DNS answer has replaced.
pub(super) struct Retired {
    target: Arc<Target>,
    drain: DrainClock,
}

impl From<Arc<Target>> for Retired {
    fn from(target: Arc<Target>) -> Self {
        let drain = DrainClock::default();
        Self { target, drain }
    }
}

/// Each connection holds one reference to its target, and the pool holds one more.
fn users(target: &Arc<Target>) -> usize {
    Arc::strong_count(target) - 1
}

impl Balancer {
    /// Adds the evictions that are due, and says whether a drain is under way.
    pub(super) fn advance_drains(&mut self, due: &mut Vec<Eviction>, now: Instant) -> bool {
        // A backend that is leaving is not usable, so any usable one is another.
        let has_refuge = self.members.iter().any(|member| member.is_usable());
        let limit = self.drain_timeout;
        let mut under_way = false;
        let mut advance = |clock: &mut DrainClock, target: &Arc<Target>| {
            under_way |= has_refuge && users(target) > 0;
            let count = clock.advance(has_refuge, users(target), limit, now);
            (count > 0).then(|| Eviction {
                count,
                ..Eviction::all(target, Cause::Drained)
            })
        };

        self.retired.retain(|retired| users(&retired.target) > 0);
        for Retired { target, drain } in &mut self.retired {
            due.extend(advance(drain, target));
        }
        for member in &mut self.members {
            let Some(target) = &member.target else {
                continue;
            };
            match (member.report.health, member.operator.state) {
                (Health::Silent, _) if has_refuge && users(target) > 0 => {
                    due.push(Eviction::all(target, Cause::Silent));
                }
                (Health::Ready | Health::Unchecked, AdminState::Enabled) => {
                    member.drain = DrainClock::default();
                }
                _ => due.extend(advance(&mut member.drain, target)),
            }
        }
        under_way
    }

    /// Every connection to the backend called `name`, at its former addresses too.
    pub fn evict_all(&self, name: &str) -> Vec<Eviction> {
        let current = self.members.iter().flat_map(|member| &member.target);
        let former = self.retired.iter().map(|retired| &retired.target);
        let named = current.chain(former).filter(|target| target.name == name);
        named
            .map(|target| Eviction::all(target, Cause::Operator))
            .collect()
    }
}
