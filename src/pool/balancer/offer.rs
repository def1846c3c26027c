//! The balancer's choice, made in advance for a data path that can't ask about each connection.

use std::time::Instant;

use super::Balancer;
use super::member::{Member, Tier};
use crate::config::Balance;
use crate::pool::BackendId;

/// The number of slots that a hash picks among, and the most that a rotation has.
const SLOTS: usize = 512;
/// A least-connections rotation goes on until each backend has had this many turns, so that it
/// stays nearly even if it is repeated before new counts arrive.
const LEVEL_TURNS: u64 = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Method {
    /// Each new client takes the next slot.
    Rotation,
    /// The connection's addresses and ports pick the slot, so every node finds the same one.
    ConnectionHash,
    SourceHash,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Offer {
    /// The backends whose sticky clients stay with them.
    pub keepers: Vec<BackendId>,
    /// Where other clients go. Never empty.
    pub slots: Vec<BackendId>,
    pub method: Method,
    /// Those clients stick there, as they don't to a last resort.
    pub sticks: bool,
    /// It will change as time passes or connections come and go, with no notice from the pool.
    pub is_changing: bool,
}

impl Balancer {
    /// `None` if no backend that is `eligible` may be used.
    pub fn offer(&self, eligible: impl Fn(BackendId) -> bool, now: Instant) -> Option<Offer> {
        // By name, so that nodes whose files list the backends in different orders agree.
        let mut members: Vec<&Member> = self.members.iter().collect();
        members.sort_by_key(|member| &member.config.name);
        let tier = |member: &Member| member.open_tier().filter(|_| eligible(member.id));
        let best = members.iter().filter_map(|member| tier(member)).min()?;
        let slow_start = self.picker.slow_start;
        let weight = |member: &&Member| match tier(member) == Some(best) {
            true => member.current_weight(slow_start, now),
            false => 0,
        };
        let weights: Vec<u64> = members.iter().map(weight).collect();
        let is_warming = members
            .iter()
            .any(|member| weight(member) > 0 && member.warming_for(slow_start, now).is_some());

        let (method, slots) = match self.picker.balance {
            Balance::Source => (Method::SourceHash, stable_slots(&members, &weights)),
            Balance::LeastConnections => (Method::Rotation, levelling(&members, &weights)),
            // A rotation starts over with each change, and would never reach a small weight.
            Balance::RoundRobin if is_warming || !self.sticky.enabled => {
                (Method::ConnectionHash, stable_slots(&members, &weights))
            }
            Balance::RoundRobin => (Method::Rotation, rotation(&weights, period(&weights))),
        };
        let keeps = |member: &&&Member| {
            self.sticky.enabled && eligible(member.id) && self.keeps_clients(member)
        };
        Some(Offer {
            keepers: members
                .iter()
                .filter(keeps)
                .map(|member| member.id)
                .collect(),
            slots: slots.into_iter().map(|index| members[index].id).collect(),
            method,
            sticks: self.sticky.enabled && best <= Tier::WORST_REGULAR,
            is_changing: is_warming || self.picker.balance == Balance::LeastConnections,
        })
    }
}

/// The length after which a rotation repeats itself.
fn period(weights: &[u64]) -> usize {
    fn gcd(a: u64, b: u64) -> u64 {
        if b == 0 { a } else { gcd(b, a % b) }
    }
    let period = weights.iter().sum::<u64>() / weights.iter().copied().fold(0, gcd);
    SLOTS.min(period as usize)
}

/// The first `length` turns of smooth weighted round-robin, as indices.
fn rotation(weights: &[u64], length: usize) -> Vec<usize> {
    let total: u64 = weights.iter().sum();
    let mut credits = vec![0_i64; weights.len()];
    let turn = |_| {
        credits
            .iter_mut()
            .zip(weights)
            .for_each(|(credit, weight)| *credit += *weight as i64);
        let candidates = (0..weights.len()).rev().filter(|index| weights[*index] > 0);
        let index = candidates.max_by_key(|index| credits[*index])?;
        credits[index] -= total as i64;
        Some(index)
    };
    (0..length).filter_map(turn).collect()
}

/// Slots in proportion to `weights`. Each stays with the backend that has it when all are well, as
/// far as that one's share allows, so losing a backend moves only that backend's clients.
fn stable_slots(members: &[&Member], weights: &[u64]) -> Vec<usize> {
    let mut shares = vec![0_u64; weights.len()];
    rotation(weights, SLOTS)
        .into_iter()
        .for_each(|index| shares[index] += 1);
    let configured: Vec<u64> = members
        .iter()
        .map(|member| member.config.weight.max(1).into())
        .collect();
    let keep = |home: usize| {
        shares[home] = shares[home].checked_sub(1)?;
        Some(home)
    };
    let kept: Vec<Option<usize>> = rotation(&configured, SLOTS).into_iter().map(keep).collect();
    let mut spare = rotation(&shares, shares.iter().sum::<u64>() as usize).into_iter();
    kept.into_iter()
        .filter_map(|slot| slot.or_else(|| spare.next()))
        .collect()
}

/// The backends that the next connections would get, if none closed meanwhile.
fn levelling(members: &[&Member], weights: &[u64]) -> Vec<usize> {
    let candidates: Vec<usize> = (0..weights.len())
        .filter(|index| weights[*index] > 0)
        .collect();
    let mut turns = vec![0; weights.len()];
    let next = || {
        candidates
            .iter()
            .find(|index| turns[**index] < LEVEL_TURNS)?;
        let usage = |index: &usize| {
            (members[*index].cluster_load() + turns[*index]) as f64 / weights[*index] as f64
        };
        let least = *candidates
            .iter()
            .min_by(|one, other| usage(one).total_cmp(&usage(other)))?;
        turns[least] += 1;
        Some(least)
    };
    std::iter::from_fn(next).take(SLOTS).collect()
}
