//! Takes out a backend that passes its checks but fails our other probes, while a better one is
//! ready.

use std::collections::BTreeMap;
use std::time::Instant;

use super::member::Member;
use super::{Balancer, Surroundings};
use crate::config::Backend;
use crate::model::{Finding, Health, Trouble};

/// What is wrong with one backend, for the alarm and the log.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Complaint {
    pub backend: String,
    pub trouble: Trouble,
    pub is_out: bool,
}

impl Balancer {
    /// Takes in the trials of `backend`. Returns whether that changes where clients may go.
    pub fn report_trial(&mut self, backend: &Backend, finding: Finding, now: Instant) -> bool {
        if let Some(member) = self.members.iter_mut().find(|one| one.is(backend)) {
            member.trial = finding;
        }
        self.review_troubles(now)
    }

    /// Whether `backend` should be tried ahead of its turn: a client has failed there, or another
    /// backend may be about to be taken out in its favour.
    pub fn take_trial_wish(&mut self, backend: &Backend) -> bool {
        let is_in_doubt =
            |one: &Member| one.health() == Health::Ready && one.trial.latest.is_some();
        let has_doubt = self.members.iter().any(is_in_doubt);
        let member = self.members.iter_mut().find(|one| one.is(backend));
        member.is_some_and(|member| std::mem::take(&mut member.has_failed_a_client)) || has_doubt
    }

    /// Returns whether that changes where clients may go.
    pub fn set_surroundings(&mut self, surroundings: Surroundings, now: Instant) -> bool {
        self.surroundings = surroundings;
        self.review_troubles(now)
    }

    pub fn complaints(&self, now: Instant) -> Vec<Complaint> {
        let complaint = |member: &Member| {
            Some(Complaint {
                backend: member.config.name.clone(),
                trouble: self.trouble_of(member, now)?,
                is_out: member.health() != Health::Ready,
            })
        };
        self.members.iter().filter_map(complaint).collect()
    }

    /// How many clients have been moved away from each backend.
    pub fn clients_moved(&self) -> BTreeMap<String, u64> {
        let moved = self.members.iter().filter(|one| one.clients_moved > 0);
        let named = |one: &Member| (one.config.name.clone(), one.clients_moved);
        moved.map(named).collect()
    }

    pub(super) fn trouble_of(&self, member: &Member, now: Instant) -> Option<Trouble> {
        let confirmed = member.finding().confirmed;
        let trouble = confirmed.or_else(|| self.trouble_of_clients(member, now));
        // What we knew of a backend that has stopped may no longer hold.
        trouble.filter(|_| member.report.answering)
    }

    /// Returns whether any backend was taken out or put back.
    pub(super) fn review_troubles(&mut self, now: Instant) -> bool {
        self.review_links();
        let mut has_changed = false;
        for index in 0..self.members.len() {
            let is_out = self.has_a_better_one(&self.members[index]);
            let member = &mut self.members[index];
            if member.taken_out_at.is_some() != is_out {
                member.taken_out_at = is_out.then_some(now);
                has_changed = true;
                member.recovered_at = (!is_out).then_some(now);
            }
        }
        has_changed
    }

    fn has_a_better_one(&self, member: &Member) -> bool {
        let own = member.finding();
        if own.confirmed.is_none() {
            return false;
        }
        let is_out = member.taken_out_at.is_some();
        let mut others = self.members.iter().filter(|one| one.is_on_offer());
        // Backends that break or mend together are not confirmed at the same moment. So taking one
        // out needs the latest probes to agree, and keeping it out does not.
        others.any(|other| {
            let theirs = other.finding();
            theirs.confirmed < own.confirmed && (is_out || theirs.latest < own.latest)
        })
    }
}
