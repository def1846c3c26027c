//! Decides when a backend's open connections have to go.

use std::sync::Arc;
use std::time::Instant;

use super::Balancer;
use super::drain_timer::DrainTimer;
use super::member::Member;
use super::retired::Retired;
use crate::model::{AdminState, Health};
use crate::pool::{Cause, Eviction, Target};

/// What becomes of the open connections to an address.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fate {
    Stay,
    Drain,
    Reset,
}

impl Fate {
    fn of(member: &Member) -> Self {
        match (member.health(), member.operator.state) {
            (Health::Silent, _) => Self::Reset,
            (Health::Ready | Health::Unchecked, AdminState::Enabled) => Self::Stay,
            _ => Self::Drain,
        }
    }
}

impl Balancer {
    /// Adds the evictions that are due, and says whether a drain is under way.
    pub(super) fn advance_drains(&mut self, due: &mut Vec<Eviction>, now: Instant) -> bool {
        // A backend that is leaving is not usable, so any usable one is another.
        let has_alternative = self.members.iter().any(|member| member.is_usable());
        let limit = self.drain_timeout;
        let mut under_way = false;
        let mut advance = |fate, timer: &mut DrainTimer, target: &Arc<Target>| match fate {
            Fate::Stay => *timer = DrainTimer::default(),
            Fate::Reset if has_alternative && target.open() > 0 => {
                due.push(Eviction::all(target, Cause::Silent));
            }
            Fate::Drain | Fate::Reset => {
                under_way |= has_alternative && target.open() > 0;
                let count = timer.advance(has_alternative, target.open(), limit, now);
                due.extend((count > 0).then(|| Eviction::new(target, count, Cause::Drained)));
            }
        };

        self.departed.retain(|member| member.load > 0);
        self.retired.retain(|retired| retired.target.open() > 0);
        for Retired { target, drain } in &mut self.retired {
            // Its server may still be a backend, under another name.
            let heirs = self.members.iter().filter(|one| one.is_at(target.address));
            advance(
                heirs.map(Fate::of).min().unwrap_or(Fate::Drain),
                drain,
                target,
            );
        }
        for member in &mut self.members {
            if let Some(target) = &member.target {
                advance(Fate::of(member), &mut member.drain, target);
            }
        }
        under_way
    }

    /// Every connection to the backend called `name`, at its former addresses and names too.
    pub fn evict_all(&self, name: &str) -> Vec<Eviction> {
        let current = self.members.iter().flat_map(|member| &member.target);
        let former = self.retired.iter().map(|retired| &retired.target);
        let id = self
            .backend_names()
            .find(|one| one.1 == name)
            .map(|one| one.0);
        let is_named = |target: &&Arc<Target>| target.name == name || Some(target.id) == id;
        let named = current.chain(former).filter(is_named);
        named
            .map(|target| Eviction::all(target, Cause::Operator))
            .collect()
    }
}
