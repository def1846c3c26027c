//! Moves a client away from a backend on which its connections keep failing.
//!
//! Any client can make a backend reset its connections, or leave a reply unacknowledged. So what
//! becomes of a client's connections moves only that client, and never takes a backend out.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::Balancer;
use super::algorithm::affinity;
use super::member::{Detour, Member};
use crate::model::{Health, Trouble};
use crate::pool::BackendId;

const RESETS_TO_MOVE: u8 = 3;
/// Fewer, since each costs the client a timeout.
const STALLS_TO_MOVE: u8 = 2;
/// A client's failures at a backend are forgotten this long after the last.
const MEMORY: Duration = Duration::from_secs(300);
/// Past this many clients, a new one takes the place of another.
const MOST_CLIENTS: usize = 4096;
/// Connections that were on their way during a move arrive within this, and a client that fails
/// everywhere has usually moved on.
const SETTLING: Duration = Duration::from_secs(2);
/// A backend has a trouble once this many clients have left it and stayed where they were sent.
const CLIENTS_TO_COMPLAIN: usize = 2;
/// The most of those that are kept for one backend.
const MOST_DEPARTURES: usize = 16;

/// How a backend failed one connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Failure {
    pub kind: FailureKind,
    pub opened: Instant,
    pub failed: Instant,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FailureKind {
    /// The backend reset it before either side had closed.
    Reset,
    /// What the backend sent did not arrive.
    Stall,
}

#[derive(Default)]
pub(super) struct Detours(HashMap<IpAddr, Record>);

#[derive(Default)]
struct Record {
    runs: Vec<Run>,
    /// The client's last move.
    detour: Option<Detour>,
}

/// One client's failures at one backend.
struct Run {
    backend: BackendId,
    resets: u8,
    stalls: u8,
    last: Instant,
    has_moved: bool,
}

impl Detours {
    /// Where `client` was last sent, which stands in for a stick entry where there are none.
    pub fn destination(&self, client: IpAddr) -> Option<BackendId> {
        Some(self.0.get(&client)?.detour?.to)
    }

    pub fn has_just_left(&self, client: IpAddr, backend: BackendId, now: Instant) -> bool {
        let detour = self.0.get(&client).and_then(|record| record.detour);
        detour.is_some_and(|detour| detour.from == backend && now < detour.at + SETTLING)
    }

    pub fn prune(&mut self, now: Instant) {
        self.0.retain(|_, record| {
            record.runs.retain(|run| now < run.last + MEMORY);
            record.detour.take_if(|detour| now >= detour.at + MEMORY);
            !record.runs.is_empty()
        });
        self.0.shrink_to(self.0.len() * 2);
    }

    fn run(&mut self, client: IpAddr, backend: BackendId) -> Option<&mut Run> {
        let mut runs = self.0.get_mut(&client)?.runs.iter_mut();
        runs.find(|run| run.backend == backend)
    }

    fn record(&mut self, client: IpAddr) -> &mut Record {
        if self.0.len() >= MOST_CLIENTS
            && !self.0.contains_key(&client)
            && let Some(any) = self.0.keys().next().copied()
        {
            self.0.remove(&any);
        }
        self.0.entry(client).or_default()
    }
}

impl Record {
    /// Returns the run, if this failure makes it long enough for a move.
    fn count(&mut self, backend: BackendId, failure: Failure) -> Option<&mut Run> {
        let known = self.runs.iter().position(|run| run.backend == backend);
        let index = known.unwrap_or(self.runs.len());
        self.runs.extend(known.is_none().then_some(Run {
            backend,
            resets: 0,
            stalls: 0,
            last: failure.opened,
            has_moved: false,
        }));
        let run = &mut self.runs[index];
        // Connections that die together, as in a restart, count as one.
        if failure.opened < run.last {
            return None;
        }
        run.last = failure.failed;
        match failure.kind {
            FailureKind::Reset => run.resets += 1,
            FailureKind::Stall => run.stalls += 1,
        }
        (run.resets >= RESETS_TO_MOVE || run.stalls >= STALLS_TO_MOVE).then(|| {
            (run.resets, run.stalls) = (0, 0);
            run
        })
    }
}

impl Balancer {
    /// Records that a connection got an answer from `backend`, and was closed in good order.
    pub fn served(&mut self, client: IpAddr, backend: BackendId) {
        // It says nothing of stalls, since small replies get through where large ones don't.
        if let Some(run) = self.detours.run(client, backend) {
            run.resets = 0;
        }
        if let Some(member) = self.counting(backend) {
            (member.departures).retain(|one| one.trouble != Trouble::ResetsClients);
        }
    }

    /// Takes back a stall whose connection was only slow, as behind a full uplink.
    pub fn recovered(&mut self, client: IpAddr, backend: BackendId) {
        if let Some(run) = self.detours.run(client, backend) {
            run.stalls = run.stalls.saturating_sub(1);
        }
    }

    pub fn failed(&mut self, client: IpAddr, backend: BackendId, failure: Failure, now: Instant) {
        if !self.judges_outcomes {
            return;
        }
        // The checks already explain the failures of one that is not ready.
        let is_ready = |index: &usize| self.members[*index].health() == Health::Ready;
        let Some(index) = self.index_of(backend).filter(is_ready) else {
            return;
        };
        self.members[index].has_failed_a_client = true;
        let has_left = self.detours.has_just_left(client, backend, now)
            || (self.table.get(client, now)).is_some_and(|entry| entry.backend != backend);
        let next = self.next_for(client, index, now).filter(|_| !has_left);
        let record = self.detours.record(client);
        let Some((run, to)) = record.count(backend, failure).zip(next) else {
            return;
        };
        let is_first = !std::mem::replace(&mut run.has_moved, true);
        let trouble = match failure.kind {
            FailureKind::Reset => Trouble::ResetsClients,
            FailureKind::Stall => Trouble::StallsClients,
        };
        let detour = Detour {
            client,
            from: backend,
            to,
            trouble,
            at: now,
        };
        record.detour = Some(detour);
        self.stick(client, to, now);

        let member = &mut self.members[index];
        member.clients_moved += 1;
        member.departures.retain(|one| one.client != client);
        // A client that has come round again fails everywhere, which is no fault of this backend.
        if is_first || !self.sticky.enabled {
            member.departures.insert(0, detour);
            member.departures.truncate(MOST_DEPARTURES);
        }
    }

    /// What the clients that left `member` have to say against it.
    pub(super) fn trouble_of_clients(&self, member: &Member, now: Instant) -> Option<Trouble> {
        let has_stayed = |detour: &&Detour| {
            let place = match self.sticky.enabled {
                true => self.table.get(detour.client, now).map(|one| one.backend),
                false => self.detours.destination(detour.client),
            };
            (detour.at + SETTLING..detour.at + MEMORY).contains(&now) && place == Some(detour.to)
        };
        let mut stayed = member.departures.iter().filter(has_stayed);
        Some(stayed.nth(CLIENTS_TO_COMPLAIN - 1)?.trouble)
    }

    /// The backend after `index`, in a circle of the client's own. Every node finds the same circle,
    /// so a client tries each backend although no node sees all of its failures.
    fn next_for(&self, client: IpAddr, index: usize, now: Instant) -> Option<BackendId> {
        let rank = |member: &Member| {
            let weight = member.current_weight(Duration::ZERO, now);
            affinity(client, member, weight)
        };
        let (from, own_rank) = (self.members[index].id, rank(&self.members[index]));
        let others = self.members.iter().filter(|one| one.id != from);
        let is_good = |one: &Member| one.is_usable() && self.keeps_clients(one);
        let has_good = others.clone().any(is_good);
        // If our own link is narrow, the others are out here, and the holder still uses them.
        let candidates = others.filter(|one| match has_good {
            true => is_good(one),
            false => {
                one.is_on_offer() && one.finding().confirmed == Some(Trouble::DropsLargePackets)
            }
        });
        let by_rank = |one: &&Member, other: &&Member| rank(one).total_cmp(&rank(other));
        let below = candidates.clone().filter(|one| rank(one) < own_rank);
        let next = below.max_by(by_rank).or_else(|| candidates.max_by(by_rank));
        Some(next?.id)
    }
}
