//! The stick table: which backend each client address had last.
//!
//! A `HashMap` of this size stops the relay for milliseconds whenever it rehashes. Here the
//! buckets are sized once, as zeroed pages that cost nothing until they are used, and the
//! entries are chained through a slab.

use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, Ipv6Addr};
use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use slab::Slab;

use super::{BackendId, Moves};

/// A slab key plus one, so that an empty bucket is all zeroes.
type Index = Option<NonZeroU32>;

struct Record {
    client: Ipv6Addr,
    backend: BackendId,
    /// Milliseconds after the table's epoch: half the size of an `Instant`.
    expires: u64,
    next_in_bucket: Index,
    older: Index,
    newer: Index,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TableEntry {
    pub client: IpAddr,
    pub backend: BackendId,
    pub expires_in: Duration,
}

pub struct StickTable {
    size: usize,
    epoch: Instant,
    hasher: RandomState,
    buckets: Vec<Index>,
    entries: Slab<Record>,
    oldest: Index,
    newest: Index,
    pub(super) moves: Moves,
}

fn key(index: NonZeroU32) -> usize {
    index.get() as usize - 1
}

fn widen(client: IpAddr) -> Ipv6Addr {
    match client {
        IpAddr::V4(ip) => ip.to_ipv6_mapped(),
        IpAddr::V6(ip) => ip,
    }
}

impl StickTable {
    pub fn new(size: usize, now: Instant) -> Self {
        let size = size.max(1);
        Self {
            size,
            epoch: now,
            hasher: RandomState::new(),
            buckets: vec![None; size],
            entries: Slab::new(),
            oldest: None,
            newest: None,
            moves: Moves::default(),
        }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn count(&self) -> usize {
        self.entries.len()
    }

    pub fn get(&self, client: IpAddr, now: Instant) -> Option<TableEntry> {
        self.unexpired(&self.entries[key(self.find(widen(client))?)], now)
    }

    /// Stores or refreshes an entry. A full table forgets the client seen longest ago.
    pub fn set(&mut self, client: IpAddr, backend: BackendId, expires: Instant) {
        let client = widen(client);
        let is_full = self.entries.len() >= self.size;
        let known = self.find(client);
        let former = known.map(|index| self.remove(index).backend);
        if former != Some(backend) {
            self.moves.record(client.to_canonical(), former);
        }
        if let Some(oldest) = self.oldest.filter(|_| is_full && known.is_none()) {
            self.forget(oldest);
        }
        let bucket = self.bucket(client);
        let added = self.entries.insert(Record {
            client,
            backend,
            expires: self.millis(expires),
            next_in_bucket: self.buckets[bucket],
            older: self.newest,
            newer: None,
        });
        let added = NonZeroU32::new(added as u32 + 1);
        self.buckets[bucket] = added;
        match self.newest {
            Some(newest) => self.entries[key(newest)].newer = added,
            None => self.oldest = added,
        }
        self.newest = added;
    }

    /// Drops at most `limit` expired entries, and frees the memory of an emptied table.
    pub fn prune(&mut self, limit: usize, now: Instant) {
        for _ in 0..limit {
            let Some(oldest) = self.oldest else { return };
            if self.entries[key(oldest)].expires > self.millis(now) {
                return;
            }
            self.forget(oldest);
            if self.entries.is_empty() {
                self.replace(self.size, now);
            }
        }
    }

    pub fn reset(&mut self, size: usize, now: Instant) {
        if self.replace(size, now).count() > 0 {
            self.moves.record_all();
        }
    }

    /// Keeps the most recent entries that fit.
    pub fn resize(&mut self, size: usize, now: Instant) {
        let old = self.replace(size, now);
        self.moves.record_all();
        let mut next = old.oldest;
        while let Some(index) = next {
            let entry = &old.entries[key(index)];
            if let Some(live) = old.unexpired(entry, now) {
                self.set(live.client, live.backend, now + live.expires_in);
            }
            next = entry.newer;
        }
    }

    /// The entries in `length` places from `start`, or `None` past the table's end. An entry
    /// keeps its place when it is refreshed, so a reader may let go of the table between pages.
    pub fn page(&self, start: usize, length: usize, now: Instant) -> Option<Vec<TableEntry>> {
        let entries = (start..start + length).filter_map(|place| self.entries.get(place));
        let unexpired = entries.filter_map(|entry| self.unexpired(entry, now));
        (start < self.entries.capacity()).then(|| unexpired.collect())
    }

    fn unexpired(&self, entry: &Record, now: Instant) -> Option<TableEntry> {
        let left = entry.expires.saturating_sub(self.millis(now));
        (left > 0).then(|| TableEntry {
            client: entry.client.to_canonical(),
            backend: entry.backend,
            expires_in: Duration::from_millis(left),
        })
    }

    fn millis(&self, time: Instant) -> u64 {
        time.saturating_duration_since(self.epoch).as_millis() as u64
    }

    fn bucket(&self, client: Ipv6Addr) -> usize {
        self.hasher.hash_one(client.to_bits()) as usize % self.buckets.len()
    }

    fn chain(&self, bucket: usize) -> impl Iterator<Item = NonZeroU32> {
        let next = |index: &NonZeroU32| self.entries[key(*index)].next_in_bucket;
        std::iter::successors(self.buckets[bucket], next)
    }

    fn find(&self, client: Ipv6Addr) -> Index {
        self.chain(self.bucket(client))
            .find(|index| self.entries[key(*index)].client == client)
    }

    /// Leaves an empty table, and returns the old one.
    fn replace(&mut self, size: usize, now: Instant) -> Self {
        let mut old = std::mem::replace(self, Self::new(size, now));
        std::mem::swap(&mut self.moves, &mut old.moves);
        old
    }

    fn forget(&mut self, index: NonZeroU32) {
        let entry = self.remove(index);
        self.moves
            .record(entry.client.to_canonical(), Some(entry.backend));
    }

    fn remove(&mut self, index: NonZeroU32) -> Record {
        let bucket = self.bucket(self.entries[key(index)].client);
        let before = self
            .chain(bucket)
            .take_while(|other| *other != index)
            .last();
        let entry = self.entries.remove(key(index));
        match before {
            Some(before) => self.entries[key(before)].next_in_bucket = entry.next_in_bucket,
            None => self.buckets[bucket] = entry.next_in_bucket,
        }
        match entry.older {
            Some(older) => self.entries[key(older)].newer = entry.newer,
            None => self.oldest = entry.newer,
        }
        match entry.newer {
            Some(newer) => self.entries[key(newer)].older = entry.older,
            None => self.newest = entry.older,
        }
        entry
    }
}
