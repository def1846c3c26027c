//! Evens out connections that stickiness has piled onto some backends.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::Balancer;
use super::member::Member;
use crate::config;
use crate::pool::{BackendId, Cause, Eviction};

/// The automatic mode acts once this share of all connections is misplaced,
const AUTOMATIC_SHARE: f64 = 0.1;
/// and at least this many,
const AUTOMATIC_COUNT: u64 = 5;
/// for this long without a break.
const AUTOMATIC_PATIENCE: Duration = Duration::from_secs(15);
/// The least time between automatic runs, so that a flapping backend can't cause steady churn.
const AUTOMATIC_REST: Duration = Duration::from_secs(300);
/// How long after the last close a moved client's reconnect is still steered.
const STEERING_TIME: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Rebalancer {
    pub config: config::Rebalance,
    /// Connections yet to close, by backend.
    surplus: Vec<(BackendId, u64)>,
    /// Connections yet to send, by backend.
    deficit: Vec<(BackendId, u64)>,
    /// The closes of all nodes over our own, since they share `rebalance.rate`.
    slowdown: f64,
    /// Closes are paid for up to this time, at `rebalance.rate`.
    paid_until: Option<Instant>,
    /// Where the next connections of moved clients go, whatever the algorithm says.
    steered: BTreeMap<IpAddr, Vec<BackendId>>,
    uneven_since: Option<Instant>,
    last_started: Option<Instant>,
}

impl Rebalancer {
    pub fn remaining(&self) -> u64 {
        self.surplus.iter().map(|(_, count)| count).sum()
    }

    pub fn take_steering(&mut self, client: IpAddr) -> Option<BackendId> {
        let backends = self.steered.get_mut(&client)?;
        let backend = backends.pop();
        if backends.is_empty() {
            self.steered.remove(&client);
        }
        backend
    }
}

/// Takes one from the largest count.
fn take_one(counts: &mut Vec<(BackendId, u64)>) -> Option<BackendId> {
    let (id, count) = counts.iter_mut().max_by_key(|(_, count)| *count)?;
    let id = *id;
    *count -= 1;
    counts.retain(|(_, count)| *count > 0);
    Some(id)
}

impl Balancer {
    /// Starts a rebalance, in place of any that is running. Returns how many all nodes will close.
    pub fn rebalance(&mut self, now: Instant) -> u64 {
        let (surplus, deficit) = self.plan_moves();
        let total = surplus.iter().map(|(_, count)| count).sum();
        // Every node makes the same plan, and closes its own share of each backend's surplus.
        let own_share = |(id, count): (BackendId, u64)| {
            let member = self.member(id)?;
            let share =
                count as f64 * member.connections as f64 / member.cluster_connections() as f64;
            Some((id, share.round() as u64)).filter(|(_, share)| *share > 0)
        };
        let surplus = surplus.into_iter().filter_map(own_share).collect();
        let plan = &mut self.rebalancer;
        (plan.surplus, plan.deficit) = (surplus, deficit);
        plan.slowdown = total as f64 / plan.remaining().max(1) as f64;
        plan.paid_until = Some(now);
        plan.last_started = Some(now);
        total
    }

    /// Points a client whose connection is about to be closed at the emptiest backend.
    pub fn move_client(&mut self, client: IpAddr, now: Instant) {
        if let Some(backend) = take_one(&mut self.rebalancer.deficit) {
            let steered = self.rebalancer.steered.entry(client).or_default();
            steered.push(backend);
            self.stick(client, backend, now);
        }
    }

    /// The backends that new clients go to, if they are ready.
    fn active(&self) -> impl Iterator<Item = &Member> {
        let best = self.members.iter().filter_map(Member::open_tier).min();
        let members = self.members.iter();
        members.filter(move |member| member.is_usable() && member.open_tier() == best)
    }

    /// Each active backend's surplus and deficit. Both lists add up to the same number.
    fn plan_moves(&self) -> (Counts, Counts) {
        let active: Vec<&Member> = self.active().collect();
        let shares = fair_shares(&active);
        let differences = |difference: fn(u64, u64) -> u64| -> Counts {
            let pairs = active.iter().zip(&shares);
            let counts =
                pairs.map(|(one, share)| (one.id, difference(one.cluster_connections(), *share)));
            counts.filter(|(_, count)| *count > 0).collect()
        };
        (
            differences(|has, share| has.saturating_sub(share)),
            differences(|has, share| share.saturating_sub(has)),
        )
    }

    /// Adds the evictions that are due. Returns the size of an automatic run that it started.
    pub(super) fn advance_rebalance(
        &mut self,
        due: &mut Vec<Eviction>,
        now: Instant,
    ) -> Option<u64> {
        let shares = |(id, _): &(BackendId, u64)| self.active().any(|member| member.id == *id);
        let plan = &self.rebalancer;
        if !plan.surplus.iter().chain(&plan.deficit).all(shares) {
            self.rebalancer.surplus.clear();
            self.rebalancer.deficit.clear();
        }

        let plan = &mut self.rebalancer;
        let cost = (Duration::from_secs(1) / plan.config.rate.max(1)).mul_f64(plan.slowdown);
        // A pause of the whole process must not be made up for in one burst.
        let earliest = now.checked_sub(Duration::from_secs(1)).unwrap_or(now);
        let mut closes: Counts = Vec::new();
        while let Some(paid) = plan.paid_until.filter(|paid| *paid <= now)
            && let Some(id) = take_one(&mut plan.surplus)
        {
            plan.paid_until = Some(paid.max(earliest) + cost);
            match closes.iter_mut().find(|(other, _)| *other == id) {
                Some((_, count)) => *count += 1,
                None => closes.push((id, 1)),
            }
        }
        if plan.paid_until.is_some_and(|at| now > at + STEERING_TIME) {
            plan.paid_until = None;
            plan.steered.clear();
        }
        due.extend(closes.into_iter().filter_map(|(id, count)| {
            let target = self.member(id)?.target.as_ref()?;
            Some(Eviction::new(target, count as usize, Cause::Rebalanced))
        }));
        self.is_automatic_run_due(now).then(|| self.rebalance(now))
    }

    fn is_automatic_run_due(&mut self, now: Instant) -> bool {
        let plan = &self.rebalancer;
        let is_watching = plan.config.automatic && plan.remaining() == 0;
        let is_uneven = is_watching && self.is_uneven(now);
        let plan = &mut self.rebalancer;
        plan.uneven_since = is_uneven.then(|| plan.uneven_since.unwrap_or(now));
        let has_lasted = |since: Instant| now >= since + AUTOMATIC_PATIENCE;
        let has_rested = |started: Instant| now >= started + AUTOMATIC_REST;
        plan.uneven_since.is_some_and(has_lasted) && plan.last_started.is_none_or(has_rested)
    }

    fn is_uneven(&self, now: Instant) -> bool {
        let is_warming = |one: &Member| one.warming_for(self.picker.slow_start, now).is_some();
        let total: u64 = self
            .active()
            .map(|member| member.cluster_connections())
            .sum();
        let misplaced: u64 = self.plan_moves().0.iter().map(|(_, count)| count).sum();
        !self.active().any(is_warming)
            && misplaced >= AUTOMATIC_COUNT
            && misplaced as f64 >= total as f64 * AUTOMATIC_SHARE
    }
}

type Counts = Vec<(BackendId, u64)>;

/// Divides the members' connections by weight, within their limits. What doesn't divide evenly
/// stays where it is, so an even pool has nothing to move.
fn fair_shares(members: &[&Member]) -> Vec<u64> {
    let limit = |member: &Member| member.config.max_connections.map_or(u64::MAX, u64::from);
    let mut left: u64 = members
        .iter()
        .map(|member| member.cluster_connections())
        .sum();
    let mut weights: u64 = members.iter().map(|one| u64::from(one.weight())).sum();
    let mut shares = vec![0; members.len()];

    // Tightest limit first, so that what it can't take is divided among the rest.
    let mut order: Vec<usize> = (0..members.len()).collect();
    order.sort_by_key(|&index| limit(members[index]) / u64::from(members[index].weight()));
    let mut rounded_down = 0;
    for &index in &order {
        let weight = u64::from(members[index].weight());
        let share = left * weight / weights;
        shares[index] = share.min(limit(members[index]));
        if share > shares[index] {
            left -= shares[index];
            weights -= weight;
        } else {
            rounded_down += share;
        }
    }
    let mut spare = left.saturating_sub(rounded_down);
    order.sort_by_key(|&index| shares[index] as i64 - members[index].cluster_connections() as i64);
    for index in order {
        if spare > 0 && shares[index] < limit(members[index]) {
            shares[index] += 1;
            spare -= 1;
        }
    }
    // Whatever is still spare has no backend with room, and stays too.
    for (share, member) in shares.iter_mut().zip(members) {
        let kept = member
            .cluster_connections()
            .saturating_sub(*share)
            .min(spare);
        *share += kept;
        spare -= kept;
    }
    shares
}
