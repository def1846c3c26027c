//! Decides when a backend's open connections have to go.

use std::sync::Arc;
use std::time::Instant;

use super::Balancer;
use super::drain_timer::DrainTimer;
use crate::model::{AdminState, Health};
use crate::pool::{Cause, Eviction, Target};

/// A target that a reload or a new DNS answer has replaced.
pub(super) struct Retired {
    pub target: Arc<Target>,
    drain: DrainTimer,
}

impl From<Arc<Target>> for Retired {
    fn from(target: Arc<Target>) -> Self {
        let drain = DrainTimer::default();
        Self { target, drain }
    }
}

impl Balancer {
    /// Adds the evictions that are due, and says whether a drain is under way.
    pub(super) fn advance_drains(&mut self, due: &mut Vec<Eviction>, now: Instant) -> bool {
        // A backend that is leaving is not usable, so any usable one is another.
        let has_alternative = self.members.iter().any(|member| member.is_usable());
        let limit = self.drain_timeout;
        let mut under_way = false;
        let mut advance = |timer: &mut DrainTimer, target: &Arc<Target>| {
            under_way |= has_alternative && target.open() > 0;
            let count = timer.advance(has_alternative, target.open(), limit, now);
            (count > 0).then(|| Eviction::new(target, count, Cause::Drained))
        };

        self.retired.retain(|retired| retired.target.open() > 0);
        for Retired { target, drain } in &mut self.retired {
            due.extend(advance(drain, target));
        }
        for member in &mut self.members {
            let Some(target) = &member.target else {
                continue;
            };
            match (member.report.health, member.operator.state) {
                (Health::Silent, _) if has_alternative && target.open() > 0 => {
                    due.push(Eviction::all(target, Cause::Silent));
                }
                (Health::Ready | Health::Unchecked, AdminState::Enabled) => {
                    member.drain = DrainTimer::default();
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
