//! Follows a client from its arrival to its close, and chooses its backends.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use super::member::{Member, Tier};
use super::{Balancer, ConnectError};
use crate::pool::{BackendId, Target};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Client {
    Regular(IpAddr),
    /// Another node's probe, from this port. It is served, and leaves no trace in the pool.
    Witness(u16),
}

#[derive(Debug)]
pub enum Choice {
    Backend(Arc<Target>),
    /// A limit is reached, or a first lookup is under way, so waiting may help.
    Full,
    Nothing,
}

impl Balancer {
    /// Chooses a client's first backend. With one, the client counts until [`Self::depart`],
    /// and the attempt until [`Self::abandon`] or the client's departure.
    pub fn admit(&mut self, client: Client, now: Instant) -> Choice {
        match client {
            Client::Regular(_) if self.is_full() => Choice::Full,
            _ => self.admit_in_place(client, now),
        }
    }

    pub fn is_full(&self) -> bool {
        self.connections >= self.max_connections
    }

    /// As [`Self::admit`], for a client in the place of one that has just departed. After a reload
    /// has lowered the limit, the pool may be full even so.
    pub fn admit_in_place(&mut self, client: Client, now: Instant) -> Choice {
        let Client::Regular(ip) = client else {
            return self.choose(client, &[], Tier::Silent, now);
        };
        let steered = self.rebalancer.take_steering(ip);
        let stuck = steered.or_else(|| Some(self.table.get(ip, now)?.backend));
        let stuck = stuck.or_else(|| self.detours.destination(ip));
        let home = stuck.and_then(|id| self.index_of(id));
        let home = home.filter(|index| self.keeps_clients(&self.members[*index]));
        let choice = match home.filter(|index| self.members[*index].has_room()) {
            Some(index) => self.reserve(client, index),
            None => self.choose(client, &[], Tier::Silent, now),
        };
        if let Choice::Backend(target) = &choice {
            self.connections += 1;
            self.connections_peak = self.connections_peak.max(self.connections + self.adopted);
            // A full home lends the client out, and a last resort is no new home.
            match home {
                Some(index) => self.stick(ip, self.members[index].id, now),
                None if self.is_regular(target.id) => self.stick(ip, target.id, now),
                None => {}
            }
        }
        choice
    }

    /// Counts a witness's connection to `backend` as that of a regular client from now on.
    /// Returns whether the limits had room for it.
    pub fn promote(&mut self, client: IpAddr, backend: BackendId, now: Instant) -> bool {
        let has_room = !self.is_full() && self.member(backend).is_none_or(Member::has_room);
        self.connections += 1;
        self.connections_peak = self.connections_peak.max(self.connections + self.adopted);
        if let Some(member) = self.counted(Client::Regular(client), backend) {
            member.load += 1;
            member.count_connection();
        }
        // Its backend was chosen without regard to an entry that it may have.
        if self.table.get(client, now).is_none() {
            self.follow(client, backend, now);
        }
        has_room
    }

    /// Chooses a backend that is not among those `tried`. While an attempt on `pending` may yet
    /// succeed, a last resort is no rival for a regular backend.
    pub fn choose_another(
        &mut self,
        client: Client,
        tried: &[BackendId],
        pending: Option<BackendId>,
        now: Instant,
    ) -> Choice {
        let worst = match pending {
            Some(id) if self.is_regular(id) => Tier::WORST_REGULAR,
            _ => Tier::Silent,
        };
        let choice = self.choose(client, tried, worst, now);
        if let (Choice::Backend(_), Some(last)) = (&choice, tried.last())
            && let Some(member) = self.counted(client, *last)
        {
            member.retries += 1;
        }
        choice
    }

    /// Ends an attempt that failed, or that lost a race.
    pub fn abandon(&mut self, client: Client, target: &Target, error: Option<ConnectError>) {
        target.count_out();
        if let Some(member) = self.counted(client, target.id) {
            member.load -= 1;
            if let Some(error) = error {
                member.connect_errors[error as usize] += 1;
            }
        }
    }

    /// Records an attempt's success. A client stuck to a backend that `failed` it moves here;
    /// one whose backend merely lost a race does not.
    pub fn connected(
        &mut self,
        client: Client,
        backend: BackendId,
        failed: &[BackendId],
        now: Instant,
    ) {
        if let Some(member) = self.counted(client, backend) {
            member.count_connection();
        }
        if let Client::Regular(ip) = client
            && !failed.is_empty()
            && let Some(stuck) = self.table.get(ip, now)
            && failed.contains(&stuck.backend)
            && self.is_regular(backend)
        {
            self.stick(ip, backend, now);
        }
    }

    /// Ends an admitted client's stay, and its connection to `target` if it got one.
    pub fn depart(&mut self, client: Client, target: Option<&Target>) {
        target.inspect(|target| target.count_out());
        if let Client::Regular(_) = client {
            self.connections -= 1;
        }
        if let Some(member) = target.and_then(|target| self.counted(client, target.id)) {
            member.load -= 1;
            member.connections -= 1;
        }
    }

    fn choose(&mut self, client: Client, tried: &[BackendId], worst: Tier, now: Instant) -> Choice {
        let tier = |member: &Member| member.open_tier().filter(|_| !tried.contains(&member.id));
        let best = self.members.iter().filter_map(tier).min();
        if best.is_none() && tried.is_empty() && self.members.iter().any(Member::is_resolving) {
            return Choice::Full;
        }
        if best.is_none_or(|best| best > worst) {
            return Choice::Nothing;
        }
        let picked = match client {
            Client::Regular(ip) => {
                let is_candidate = |member: &Member| tier(member) == best && member.has_room();
                self.picker.pick(&mut self.members, is_candidate, ip, now)
            }
            // Successive probes differ in port, so one frozen backend can't fail them all.
            Client::Witness(port) => {
                let indices = 0..self.members.len();
                let mut candidates = indices.filter(|index| tier(&self.members[*index]) == best);
                let count = candidates.clone().count();
                candidates.nth(usize::from(port) % count)
            }
        };
        picked.map_or(Choice::Full, |index| self.reserve(client, index))
    }

    fn reserve(&mut self, client: Client, index: usize) -> Choice {
        let member = &mut self.members[index];
        let target = member.target.clone();
        let target = target.expect("a backend with a tier has a target");
        target.count_in();
        member.load += u64::from(matches!(client, Client::Regular(_)));
        Choice::Backend(target)
    }

    pub(super) fn keeps_clients(&self, member: &Member) -> bool {
        let best = || self.members.iter().filter_map(Member::open_tier).min();
        match member.tier() {
            Some(Tier::Ready | Tier::Unchecked) => true,
            Some(tier) => best().is_none_or(|best| tier <= best),
            None => false,
        }
    }

    pub(super) fn is_regular(&self, id: BackendId) -> bool {
        let tier = self.member(id).and_then(Member::tier);
        tier.is_some_and(|tier| tier <= Tier::WORST_REGULAR)
    }

    /// The member that counts this client, if any does.
    fn counted(&mut self, client: Client, id: BackendId) -> Option<&mut Member> {
        match client {
            Client::Regular(_) => self.counting(id),
            Client::Witness(_) => None,
        }
    }
}
