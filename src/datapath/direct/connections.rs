//! The connections that this node's rules have handed to an apiserver, followed through conntrack.

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::settings::Node;
use crate::datapath::access_log::{self, Served};
use crate::model::{ClientConnection, ClientUpdate};
use crate::net::conntrack::{Conntrack, Counters, Entry, Event, TcpState};
use crate::pool::{Cause, Eviction, Pool, Target};

/// Conntrack would keep a closed connection for two minutes, and might take the packets of a new
/// one between the same ports, which another node owns, for its own.
const CLOSED_ENTRY_LIFE: Duration = Duration::from_secs(10);
/// Past this many, handshakes are not followed. They count once they are complete.
const MOST_WITH_HANDSHAKES: usize = 100_000;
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
    /// What the peers have yet to be told.
    opened: HashSet<ClientConnection>,
    closed: Vec<ClientConnection>,
    pub open_count: u64,
    /// Those opened since it was last taken.
    pub new_count: u64,
}

struct Tracked {
    entry: Entry,
    stage: Stage,
}

enum Stage {
    Opening,
    Open(Open),
    /// We are resetting it, and conntrack doesn't know yet.
    Ended,
}

struct Open {
    target: Arc<Target>,
    since: Instant,
    /// The bytes each way that the target's totals include.
    counted: [u64; 2],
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
        let open = self
            .tracked
            .values()
            .filter(|one| matches!(one.stage, Stage::Open(_)));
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
        let (mut news, mut finished) = (News::default(), Vec::new());
        for event in events {
            match event {
                Event::Changed(entry) => self.on_change(entry, true, &mut finished, now),
                Event::Removed(entry) => self.on_removal(entry, &mut news, now),
                Event::Overrun => news.needs_listing = true,
            }
        }
        self.finish(finished, now);
        news
    }

    /// Compares with conntrack's whole table, which also gives the bytes of open connections.
    /// Returns those that have gone from it.
    pub fn refresh(&mut self, now: Instant) -> Vec<ClientConnection> {
        let Ok(listed) = self.conntrack.list(&self.services) else {
            return Vec::new();
        };
        let present: HashSet<u32> = listed.iter().map(|entry| entry.id).collect();
        let gone = self
            .tracked
            .values()
            .map(|one| one.entry)
            .filter(|entry| !present.contains(&entry.id));
        let (mut news, mut finished) = (News::default(), Vec::new());
        for entry in gone.collect::<Vec<_>>() {
            self.on_removal(entry, &mut news, now);
        }
        for entry in listed {
            self.on_change(entry, false, &mut finished, now);
        }
        self.finish(finished, now);
        for Tracked { entry, stage } in self.tracked.values_mut() {
            if let Stage::Open(open) = stage {
                open.count(entry);
                let (client, backend) = (entry.connection.client.ip(), open.target.id);
                self.pool
                    .decide(|balancer| balancer.keep_following(client, backend, now));
            }
        }
        self.tracked.shrink_to(self.tracked.len() * 2);
        news.lost
    }

    /// Ends the connections that the pool asks for. The caller resets them.
    pub fn evict(&mut self, eviction: &Eviction, now: Instant) -> Vec<Entry> {
        let is_due = |one: &Tracked| {
            matches!(&one.stage, Stage::Open(open) if Arc::ptr_eq(&open.target, &eviction.target))
                && eviction.claim_one()
        };
        let entries = self.end(access_log::eviction_label(eviction.cause), is_due, now);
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
        ending: &str,
        is_due: impl Fn(&Entry) -> bool,
        now: Instant,
    ) -> Vec<Entry> {
        self.end(
            ending,
            |one| matches!(one.stage, Stage::Open(_)) && is_due(&one.entry),
            now,
        )
    }

    /// Makes the next SYN of each unanswered connection to `server` choose a backend again.
    pub fn restart_handshakes_with(&mut self, server: IpAddr) {
        let is_waiting =
            |_: &_, one: &mut Tracked| !one.entry.was_answered && one.entry.server.ip() == server;
        let waiting: Vec<Entry> = self
            .tracked
            .extract_if(is_waiting)
            .map(|(_, one)| one.entry)
            .collect();
        let _ = self.conntrack.delete(&waiting);
    }

    fn end(&mut self, ending: &str, is_due: impl Fn(&Tracked) -> bool, now: Instant) -> Vec<Entry> {
        let due = self.tracked.values_mut().filter(|one| is_due(one));
        let mut ended = Vec::new();
        for one in due {
            if let Stage::Open(open) = std::mem::replace(&mut one.stage, Stage::Ended) {
                ended.push((one.entry, open));
            }
        }
        self.read_counters(&mut ended);
        let close = |(entry, open): (Entry, Open)| {
            self.note_closed(&entry);
            self.close(&entry, open, ending, now);
            entry
        };
        ended.into_iter().map(close).collect()
    }

    /// `is_new` is false for a listing, whose connections may have been open for days.
    fn on_change(
        &mut self,
        entry: Entry,
        is_new: bool,
        finished: &mut Vec<(Entry, Open)>,
        now: Instant,
    ) {
        let Some(state) = entry.state else {
            return;
        };
        let stage = match self.tracked.remove(&entry.connection) {
            Some(known) if known.entry.id == entry.id => known.stage,
            Some(Tracked {
                entry: earlier,
                stage: Stage::Open(open),
            }) => {
                self.note_closed(&earlier);
                finished.push((earlier, open));
                Stage::Opening
            }
            _ => Stage::Opening,
        };
        let stage = match (stage, state) {
            (Stage::Opening, TcpState::Established | TcpState::Closing) => {
                Stage::Open(self.adopt(&entry, is_new, now))
            }
            (Stage::Open(open), TcpState::TimeWait | TcpState::Reset) => {
                self.note_closed(&entry);
                return finished.push((entry, open));
            }
            (_, TcpState::TimeWait | TcpState::Reset) => return,
            (Stage::Opening, TcpState::Opening) if self.tracked.len() >= MOST_WITH_HANDSHAKES => {
                return;
            }
            (stage, _) => stage,
        };
        self.tracked
            .insert(entry.connection, Tracked { entry, stage });
    }

    fn on_removal(&mut self, entry: Entry, news: &mut News, now: Instant) {
        let is_tracked = self
            .tracked
            .get(&entry.connection)
            .is_some_and(|one| one.entry.id == entry.id);
        match is_tracked
            .then(|| self.tracked.remove(&entry.connection))
            .flatten()
            .map(|one| one.stage)
        {
            Some(Stage::Open(open)) => {
                news.lost.push(entry.connection);
                self.note_closed(&entry);
                self.close(&entry, open, "lost", now);
            }
            // A reset in answer to a SYN removes the entry at once.
            Some(Stage::Opening) if !entry.was_answered => news.refusing.push(entry.server.ip()),
            _ => {}
        }
    }

    fn adopt(&mut self, entry: &Entry, is_new: bool, now: Instant) -> Open {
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
        Open {
            target,
            since: now,
            counted: payload_bytes(entry).unwrap_or_default(),
        }
    }

    /// Closes connections that ended by themselves.
    fn finish(&mut self, mut finished: Vec<(Entry, Open)>, now: Instant) {
        self.read_counters(&mut finished);
        let waiting = finished.iter().map(|(entry, _)| entry).filter(|entry| {
            entry.state == Some(TcpState::TimeWait) && !self.has(&entry.connection)
        });
        let waiting: Vec<_> = waiting.map(|entry| entry.connection).collect();
        let _ = self.conntrack.expire_after(&waiting, CLOSED_ENTRY_LIFE);
        for (entry, open) in finished {
            let ending = match (entry.state, entry.server_closed_first) {
                (Some(TcpState::TimeWait), true) => "backend-closed",
                (Some(TcpState::TimeWait), false) => "client-closed",
                _ => "reset",
            };
            self.close(&entry, open, ending, now);
        }
    }

    fn read_counters(&self, connections: &mut [(Entry, Open)]) {
        let keys: Vec<_> = connections
            .iter()
            .map(|(entry, _)| entry.connection)
            .collect();
        let current = self.conntrack.get(&keys).into_iter().flatten();
        let counters: HashMap<u32, _> = current.map(|entry| (entry.id, entry.counters)).collect();
        for (entry, _) in connections {
            entry.counters = counters.get(&entry.id).copied().unwrap_or(entry.counters);
        }
    }

    fn note_closed(&mut self, entry: &Entry) {
        if self.is_shared(&entry.connection) && !self.opened.remove(&entry.connection) {
            self.closed.push(entry.connection);
        }
    }

    fn close(&mut self, entry: &Entry, mut open: Open, ending: &str, now: Instant) {
        open.count(entry);
        self.open_count -= 1;
        self.pool.decide(|balancer| balancer.release(&open.target));
        if self.logs_access {
            let [bytes_to_backend, bytes_from_backend] = open.counted;
            let served = Served {
                backend: &open.target.name,
                bytes_to_backend,
                bytes_from_backend,
            };
            access_log::write(entry.connection.client, served, now - open.since, ending);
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

impl Open {
    fn count(&mut self, entry: &Entry) {
        let totals = [
            &self.target.traffic.to_backend,
            &self.target.traffic.from_backend,
        ];
        let bytes = payload_bytes(entry).into_iter().flatten();
        for ((total, counted), bytes) in totals.into_iter().zip(&mut self.counted).zip(bytes) {
            total.fetch_add(bytes.saturating_sub(*counted), Relaxed);
            *counted = bytes.max(*counted);
        }
    }
}

/// An estimate, since conntrack counts headers and retransmissions too.
fn payload_bytes(entry: &Entry) -> Option<[u64; 2]> {
    let headers = TCP_HEADER + if entry.server.is_ipv4() { 20 } else { 40 };
    let payload = |Counters { packets, bytes }| bytes.saturating_sub(packets * headers);
    entry.counters.map(|both| both.map(payload))
}
