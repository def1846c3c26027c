//! Picks one backend among equally fit candidates.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::member::Member;
use crate::config::Balance;

pub(super) struct Picker {
    pub balance: Balance,
    pub slow_start: Duration,
}

impl Picker {
    /// The index of the pick among `members`. Every candidate has a weight above zero.
    pub fn pick(
        &self,
        members: &mut [Member],
        is_candidate: impl Fn(&Member) -> bool,
        client: IpAddr,
        now: Instant,
    ) -> Option<usize> {
        let weight = |member: &Member| member.current_weight(self.slow_start, now);
        let candidates = members.iter().enumerate();
        let candidates = candidates.filter(|(_, member)| is_candidate(member));
        match self.balance {
            Balance::RoundRobin => take_turns(members, is_candidate, weight),
            Balance::LeastConnections => {
                let usage = |member: &Member| member.cluster_load() as f64 / weight(member) as f64;
                let usages = candidates.map(|(_, member)| usage(member));
                let least = usages.min_by(f64::total_cmp)?;
                let is_least = |member: &Member| is_candidate(member) && usage(member) <= least;
                take_turns(members, is_least, weight)
            }
            Balance::Source => candidates
                .map(|(index, member)| (index, affinity(client, member, weight(member))))
                .max_by(|(_, one), (_, other)| one.total_cmp(other))
                .map(|(index, _)| index),
        }
    }
}

/// Smooth weighted round-robin: weights 2 and 1 give a, b, a rather than a, a, b.
fn take_turns(
    members: &mut [Member],
    is_candidate: impl Fn(&Member) -> bool,
    weight: impl Fn(&Member) -> u64,
) -> Option<usize> {
    let mut total = 0;
    let mut best: Option<(usize, i64)> = None;
    for (index, member) in members.iter_mut().enumerate() {
        if is_candidate(member) {
            let weight = weight(member) as i64;
            member.credit += weight;
            total += weight;
            if best.is_none_or(|(_, credit)| member.credit > credit) {
                best = Some((index, member.credit));
            }
        }
    }
    let (index, _) = best?;
    members[index].credit -= total;
    Some(index)
}

/// Weighted rendezvous hashing: losing a backend moves only that backend's clients. The hash
/// is spelled out (FNV-1a, then SplitMix64's finish) since every node and release must agree.
pub(super) fn affinity(client: IpAddr, member: &Member, weight: u64) -> f64 {
    let address = match client {
        IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
        IpAddr::V6(ip) => ip.octets(),
    };
    let bytes = member.config.name.bytes().chain(address);
    let mut hash = bytes.fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3)
    });
    hash = (hash ^ (hash >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    hash = (hash ^ (hash >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    hash ^= hash >> 31;
    let uniform = ((hash >> 12) as f64 + 0.5) / (1_u64 << 52) as f64;
    weight as f64 / -uniform.ln()
}
