//! The connections that this node's rules have handed to an apiserver, followed through conntrack.

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::outcomes::{Outcomes, Progress};
use super::settings::Node;
use crate::datapath::access_log::{self, Served};
use crate::model::{ClientConnection, ClientUpdate};
use crate::net::conntrack::{Conntrack, Counters, Entry, Event, TcpState};
use crate::pool::{Cause, Eviction, Pool, Target};

/// By then a connection that we reset has had every try, and its client is not going to answer.
const RESET_TIME: Duration = Duration::from_secs(3);
/// A TCP header with timestamps, which nearly every segment has.
const TCP_HEADER: u64 = 32;

pub struct Connections {
    pool: Arc<Pool>,
    conntrack: Arc<Conntrack>,
    services: Vec<SocketAddr>,
    tracked: HashMap<ClientConnection, Tracked>,
    /// This node first.
    pub nodes: Vec<Node>,
    pub logs_access: bool,
    pub outcomes: Outcomes,
    /// Both sides have closed them, and the last acknowledgement will bring no event.
    finishing: HashSet<ClientConnection>,
    /// What the peers have yet to be told.
    opened: HashSet<ClientConnection>,
    closed: Vec<ClientConnection>,
    pub open_count: u64,
    /// Those opened since it was last taken.
    pub new_count: u64,
}

struct Tracked {
    /// As it was last seen.
    entry: Entry,
    target: Arc<Target>,
    since: Instant,
    progress: Progress,
    /// The bytes each way that the target's totals include.
    counted: [u64; 2],
    /// Why it ended, and when. It stays until conntrack agrees, and has given the last byte counts.
    ended: Option<(&'static str, Instant)>,
}

/// What a batch of events calls for.
#[derive(Default)]
pub struct News {
    /// Conntrack has dropped them while they were open, so their clients would hang.
    pub lost: Vec<ClientConnection>,
    /// Servers that refused a connection.
    pub refusing: Vec<IpAddr>,
    pub needs_listing: bool,
}

impl Connections {
    pub fn new(pool: Arc<Pool>, conntrack: Arc<Conntrack>, services: Vec<SocketAddr>) -> Self {
        Self {
            pool,
            conntrack,
            services,
            tracked: HashMap::new(),
            nodes: Vec::new(),
            logs_access: false,
            outcomes: Outcomes::default(),
            finishing: HashSet::new(),
            opened: HashSet::new(),
            closed: Vec::new(),
            open_count: 0,
            new_count: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.tracked.is_empty()
    }

    pub fn has(&self, connection: &ClientConnection) -> bool {
        self.tracked.contains_key(connection)
    }

    pub fn open(&self) -> impl Iterator<Item = &Entry> {
        let open = self.tracked.values().filter(|one| one.ended.is_none());
        open.map(|one| &one.entry)
    }

    /// Those that the peers are told of.
    pub fn shared(&self) -> impl Iterator<Item = ClientConnection> {
        self.open()
            .map(|entry| entry.connection)
            .filter(|one| self.is_shared(one))
    }

    pub fn take_update(&mut self) -> ClientUpdate {
        let opened = std::mem::take(&mut self.opened).into_iter().collect();
        ClientUpdate {
            replace: false,
            opened,
            closed: std::mem::take(&mut self.closed),
        }
    }

    pub fn on_events(&mut self, events: Vec<Event>, now: Instant) -> News {
        let (mut news, mut closed) = (News::default(), Vec::new());
        for event in events {
            match event {
                Event::Changed(entry) => closed.extend(self.on_change(entry, true, now)),
                Event::Removed(entry) => self.on_removal(entry, &mut news, now),
                Event::Overrun => news.needs_listing = true,
            }
        }
        // An event has no counters.
        let closed: Vec<_> = closed.iter().map(|entry| entry.connection).collect();
        let mut current = self.conntrack.get(&closed).unwrap_or_default();
        current.retain(|entry| ending_of(entry).is_some());
        self.on_listed(current, now);
        news
    }

    /// Compares with conntrack, which also gives the bytes of open connections. Listing the host's
    /// whole table finds those that we have missed. Returns those that have gone from it.
    pub fn refresh(&mut self, lists_all: bool, now: Instant) -> Vec<ClientConnection> {
        let listed = match lists_all {
            true => self.conntrack.list(&self.services),
            false => self
                .conntrack
                .get(&Vec::from_iter(self.tracked.keys().copied())),
        };
        let Ok(listed) = listed else {
            return Vec::new();
        };
        let present: HashSet<u32> = listed.iter().map(|entry| entry.id).collect();
        let gone = self
            .tracked
            .values()
            .map(|one| one.entry)
            .filter(|entry| !present.contains(&entry.id));
        let mut news = News::default();
        for entry in gone.collect::<Vec<_>>() {
            self.on_removal(entry, &mut news, now);
        }
        self.on_listed(listed, now);
        for one in self.tracked.values_mut().filter(|one| one.ended.is_none()) {
            one.progress.look_for_stall(&one.entry, &self.pool, now);
            let (client, backend) = (one.entry.connection.client.ip(), one.target.id);
            self.pool
                .decide(|balancer| balancer.keep_following(client, backend, now));
        }
        // Only these are deleted. An entry's id repeats when its ports are used again, so deleting
        // one that has closed could hit a new connection.
        let unanswered = self
            .tracked
            .values()
            .filter(|one| one.ended.is_some_and(|(_, at)| now >= at + RESET_TIME));
        let _ = self
            .conntrack
            .delete(&unanswered.map(|one| one.entry).collect::<Vec<_>>());
        self.tracked.shrink_to(self.tracked.len() * 2);
        news.lost
    }

    /// Looks again at the connections that were about to close.
    pub fn review_finishing(&mut self, now: Instant) {
        let finishing = Vec::from_iter(std::mem::take(&mut self.finishing));
        self.on_listed(self.conntrack.get(&finishing).unwrap_or_default(), now);
    }

    /// Ends the connections that the pool asks for. The caller resets them.
    pub fn evict(&mut self, eviction: &Eviction, now: Instant) -> Vec<Entry> {
        let is_due =
            |one: &Tracked| Arc::ptr_eq(&one.target, &eviction.target) && eviction.claim_one();
        let entries = self.end_each(access_log::eviction_label(eviction.cause), is_due, now);
        if eviction.cause == Cause::Rebalanced {
            for entry in &entries {
                self.pool
                    .decide(|balancer| balancer.move_client(entry.connection.client.ip(), now));
            }
        }
        entries
    }

    /// Ends the open connections that `is_due` picks. The caller resets them.
    pub fn end_where(
        &mut self,
        ending: &'static str,
        is_due: impl Fn(&Entry) -> bool,
        now: Instant,
    ) -> Vec<Entry> {
        self.end_each(ending, |one| is_due(&one.entry), now)
    }

    /// Makes the next SYN of each unanswered connection to `server` choose a backend again.
    pub fn restart_handshakes_with(&self, server: IpAddr) {
        let mut waiting = self.conntrack.list(&self.services).unwrap_or_default();
        waiting.retain(|entry| !entry.was_answered && entry.server.ip() == server);
        let _ = self.conntrack.delete(&waiting);
    }

    fn end_each(
        &mut self,
        ending: &'static str,
        is_due: impl Fn(&Tracked) -> bool,
        now: Instant,
    ) -> Vec<Entry> {
        let due = self
            .tracked
            .values()
            .filter(|one| one.ended.is_none() && is_due(one));
        let entries: Vec<Entry> = due.map(|one| one.entry).collect();
        entries
            .iter()
            .for_each(|entry| self.end(&entry.connection, ending, now));
        entries
    }

    fn on_listed(&mut self, entries: Vec<Entry>, now: Instant) {
        for entry in entries {
            if let Some(closed) = self.on_change(entry, false, now) {
                self.forget(&closed.connection);
            }
        }
    }

    /// Returns the entry if its connection is over. `is_new` is false for a listing, whose
    /// connections may have been open for days.
    fn on_change(&mut self, entry: Entry, is_new: bool, now: Instant) -> Option<Entry> {
        let (state, connection) = (entry.state?, entry.connection);
        if let Some(earlier) = self
            .tracked
            .get(&connection)
            .map(|one| one.entry)
            .filter(|one| one.id != entry.id)
        {
            self.on_removal(earlier, &mut News::default(), now);
        }
        match (self.tracked.get_mut(&connection), state) {
            (Some(known), _) => known.update(entry),
            (None, TcpState::Established | TcpState::Closing) => self.adopt(entry, is_new, now),
            (None, _) => {}
        }
        if state == TcpState::Finishing && self.has(&connection) {
            self.finishing.insert(connection);
        }
        self.end(&connection, ending_of(&entry)?, now);
        self.has(&connection).then_some(entry)
    }

    fn on_removal(&mut self, entry: Entry, news: &mut News, now: Instant) {
        let connection = entry.connection;
        let Some(known) = self
            .tracked
            .get_mut(&connection)
            .filter(|one| one.entry.id == entry.id)
        else {
            // A reset in answer to a SYN removes the entry at once.
            return news
                .refusing
                .extend((!entry.was_answered).then_some(entry.server.ip()));
        };
        known.update(entry);
        if known.ended.is_none() && ending_of(&entry).is_none() {
            news.lost.push(connection);
        }
        self.end(&connection, ending_of(&entry).unwrap_or("lost"), now);
        self.forget(&connection);
    }

    /// Drops a connection that has ended.
    fn forget(&mut self, connection: &ClientConnection) {
        let Some(Tracked {
            entry,
            target,
            since,
            progress,
            counted: [bytes_to_backend, bytes_from_backend],
            ended: Some((ending, at)),
        }) = self.tracked.remove(connection)
        else {
            return;
        };
        // One that we ended says nothing of its backend.
        if ending_of(&entry) == Some(ending) {
            self.outcomes
                .on_end(&entry, progress, bytes_from_backend, &self.pool);
        }
        if self.logs_access {
            let served = Served {
                backend: &target.name,
                bytes_to_backend,
                bytes_from_backend,
            };
            access_log::write(connection.client, served, at - since, ending);
        }
    }

    fn adopt(&mut self, entry: Entry, is_new: bool, now: Instant) {
        // The backend may be configured with its node's address in the other family.
        let node = self
            .nodes
            .iter()
            .find(|node| node.addresses.contains(&entry.server.ip()));
        let others = node
            .into_iter()
            .flat_map(|node| &node.addresses)
            .map(|ip| SocketAddr::new(*ip, entry.server.port()));
        let addresses: Vec<SocketAddr> = [entry.server].into_iter().chain(others).collect();
        let target = self.pool.decide(|balancer| {
            let target = balancer.adopt(&addresses);
            if is_new {
                balancer.follow(entry.connection.client.ip(), target.id, now);
            }
            target
        });
        if self.is_shared(&entry.connection) {
            self.opened.insert(entry.connection);
        }
        self.open_count += 1;
        self.new_count += 1;
        let counted = payload_bytes(&entry).unwrap_or_default();
        self.tracked.insert(
            entry.connection,
            Tracked {
                entry,
                progress: Progress::new(target.id, now),
                target,
                since: now,
                counted,
                ended: None,
            },
        );
    }

    /// Counts a connection out, unless that has been done.
    fn end(&mut self, connection: &ClientConnection, ending: &'static str, now: Instant) {
        let Some(one) = self
            .tracked
            .get_mut(connection)
            .filter(|one| one.ended.is_none())
        else {
            return;
        };
        one.ended = Some((ending, now));
        self.open_count -= 1;
        self.pool.decide(|balancer| balancer.release(&one.target));
        if self.is_shared(connection) && !self.opened.remove(connection) {
            self.closed.push(*connection);
        }
    }

    /// A client on this host dies with it, and needs no reset from another node.
    fn is_shared(&self, connection: &ClientConnection) -> bool {
        let client = connection.client.ip();
        client != connection.service.ip()
            && self
                .nodes
                .first()
                .is_none_or(|me| !me.addresses.contains(&client))
    }
}

impl Tracked {
    fn update(&mut self, entry: Entry) {
        self.entry = entry;
        let totals = [
            &self.target.traffic.to_backend,
            &self.target.traffic.from_backend,
        ];
        let bytes = payload_bytes(&entry).into_iter().flatten();
        for ((total, counted), bytes) in totals.into_iter().zip(&mut self.counted).zip(bytes) {
            total.fetch_add(bytes.saturating_sub(*counted), Relaxed);
            *counted = bytes.max(*counted);
        }
    }
}

/// `None` while it is not over.
fn ending_of(entry: &Entry) -> Option<&'static str> {
    match entry.state? {
        TcpState::Closed if entry.server_closed_first => Some("backend-closed"),
        TcpState::Closed => Some("client-closed"),
        TcpState::Reset => Some("reset"),
        _ => None,
    }
}

/// An estimate, since conntrack counts headers and retransmissions too.
fn payload_bytes(entry: &Entry) -> Option<[u64; 2]> {
    let headers = TCP_HEADER + if entry.server.is_ipv4() { 20 } else { 40 };
    let payload = |Counters { packets, bytes }| bytes.saturating_sub(packets * headers);
    entry.counters.map(|both| both.map(payload))
}
