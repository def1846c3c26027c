//! Who the members are, with `nodes: auto`. No socket and no clock here.
//!
//! Each node keeps one record for each name, and gives its peers all of them whenever one changes.
//! The later record wins, so all nodes end with the same. A removed member leaves a record too, or
//! a node that was away would bring it back.

#![deny(clippy::disallowed_methods)]

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use crate::config::{self, Address, MAX_NODES, Node};
use crate::model::{MemberRecord, MemberState};

/// How long a member's daemon and apiserver must both be gone.
pub const EXPIRY: Duration = Duration::from_secs(600);
/// A sign of life this recent outweighs another node's finding that there was none.
const FRESH: Duration = Duration::from_secs(60);
/// The most removed members that are remembered.
pub const MAX_REMOVED: usize = 256;

#[derive(Debug)]
pub struct Membership {
    me: Node,
    vips: Vec<IpAddr>,
    entries: BTreeMap<String, Entry>,
    /// These are members whatever the records say, since they have just proved the secret.
    connected: BTreeMap<String, IpAddr>,
    has_news: bool,
}

#[derive(Debug)]
struct Entry {
    record: MemberRecord,
    /// When this node learnt of it as a member.
    since: Instant,
    /// When this node itself last found its daemon or its apiserver running.
    seen: Option<Instant>,
}

/// Why `forget` did nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kept {
    Running,
    Unknown,
}

impl Membership {
    /// `stored` are the records of this node's last run.
    pub fn new(now: Instant, me: Node, vips: Vec<IpAddr>, stored: Vec<MemberRecord>) -> Self {
        let mut membership = Self {
            me: me.clone(),
            vips,
            entries: BTreeMap::new(),
            connected: BTreeMap::new(),
            has_news: false,
        };
        membership.vouch_for(now, &me);
        membership.merge(now, stored);
        // The host may have had another name or address then.
        membership.vouch_for(now, &me);
        membership
    }

    /// This node included, in the order of their names. No two have one address.
    pub fn members(&self) -> Vec<Node> {
        let connected = self.connected.iter();
        let connected = connected.map(|(name, address)| self.known_as(name, *address));
        let mut recorded: Vec<_> = self.in_state(true).collect();
        recorded.sort_by_key(|record| Reverse(record.version));
        let most_certain_first = [self.me.clone()]
            .into_iter()
            .chain(connected)
            .chain(recorded.into_iter().map(node_of));
        let mut members: Vec<Node> = Vec::new();
        for node in most_certain_first {
            let clashes = |other: &Node| other.name == node.name || other.address == node.address;
            if members.len() < MAX_NODES && !members.iter().any(clashes) {
                members.push(node);
            }
        }
        members.sort_by(|a, b| a.name.cmp(&b.name));
        members
    }

    pub fn records(&self) -> Vec<MemberRecord> {
        let entries = self.entries.values();
        entries.map(|entry| entry.record.clone()).collect()
    }

    /// Whether the records have changed since the last call, and so must be stored and sent.
    pub fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    /// The peer has proved the secret. It must be sent the records.
    pub fn on_connected(&mut self, now: Instant, name: &str, address: IpAddr) {
        let node = self.known_as(name, address);
        if name != self.me.name && address != self.me.address.0 && self.could_be_member(&node) {
            self.connected.insert(name.to_owned(), address);
            self.vouch_for(now, &node);
        }
    }

    pub fn on_disconnected(&mut self, name: &str) {
        self.connected.remove(name);
    }

    /// Takes in a peer's records.
    pub fn merge(&mut self, now: Instant, records: Vec<MemberRecord>) {
        for record in records {
            if !self.could_be_member(&node_of(&record)) {
                continue;
            }
            let name = record.name.clone();
            if self.put(now, record)
                && let Some(node) = self.objection(now, &name)
            {
                self.write(now, &node, MemberState::Member);
            }
        }
    }

    /// An operator wants it gone.
    pub fn forget(&mut self, now: Instant, name: &str) -> Result<(), Kept> {
        if name == self.me.name || self.connected.contains_key(name) {
            return Err(Kept::Running);
        }
        let record = &self.entries.get(name).ok_or(Kept::Unknown)?.record;
        if record.state != MemberState::Forgotten {
            self.write(now, &node_of(record), MemberState::Forgotten);
        }
        Ok(())
    }

    /// That host was uninstalled. Another of the same name stays.
    pub fn on_farewell(&mut self, now: Instant, name: &str, address: IpAddr) {
        let is_it = |record: &&MemberRecord| record.name == name && record.address == address;
        let leaver = self.in_state(true).find(is_it).map(node_of);
        if let Some(leaver) = leaver.filter(|it| it.name != self.me.name) {
            self.write(now, &leaver, MemberState::Forgotten);
        }
    }

    /// Call it every few seconds, with the addresses at which an apiserver answers.
    pub fn on_tick(&mut self, now: Instant, apiservers: &[IpAddr]) {
        let mut expired = Vec::new();
        for (name, entry) in &mut self.entries {
            let record = &entry.record;
            let is_alive = *name == self.me.name
                || self.connected.contains_key(name)
                || apiservers.contains(&record.address)
                || (record.secondary_address).is_some_and(|it| apiservers.contains(&it));
            if is_alive {
                entry.seen = Some(now);
            }
            let last_sign = entry.seen.map_or(entry.since, |it| it.max(entry.since));
            if record.state == MemberState::Member && now >= last_sign + EXPIRY {
                expired.push(node_of(record));
            }
        }
        for node in expired {
            self.write(now, &node, MemberState::Expired);
        }
    }

    /// The member that this node knows to be there, where the record of `name` now says otherwise.
    fn objection(&self, now: Instant, name: &str) -> Option<Node> {
        let Entry { record, seen, .. } = self.entries.get(name)?;
        let is_member = record.state == MemberState::Member;
        if name == self.me.name {
            // Two hosts with one name would otherwise correct each other for ever.
            let is_namesake = is_member && record.address != self.me.address.0;
            let is_right = is_member && node_of(record) == self.me;
            return (!is_namesake && !is_right).then(|| self.me.clone());
        }
        // The node that let it expire was itself cut off.
        let is_fresh = seen.is_some_and(|at| now < at + FRESH);
        (record.state == MemberState::Expired && is_fresh).then(|| node_of(record))
    }

    /// `node` is known at first hand to be running.
    fn vouch_for(&mut self, now: Instant, node: &Node) {
        let is_predecessor =
            |it: &&MemberRecord| it.address == node.address.0 && it.name != node.name;
        let predecessors = self.in_state(true).filter(is_predecessor);
        for former in predecessors.map(node_of).collect::<Vec<_>>() {
            self.write(now, &former, MemberState::Forgotten);
        }
        if node.name != self.me.name && !self.entries.contains_key(&node.name) {
            // Its own record, which is on its way and may have a second address, must win.
            self.put(now, record_of(node, 0, MemberState::Member));
        } else if !self.in_state(true).any(|record| node_of(record) == *node) {
            self.write(now, node, MemberState::Member);
        }
        if let Some(entry) = self.entries.get_mut(&node.name) {
            entry.seen = Some(now);
        }
    }

    fn write(&mut self, now: Instant, node: &Node, state: MemberState) {
        let latest = self.entries.values().map(|it| it.record.version).max();
        let version = latest.unwrap_or(0).saturating_add(1);
        self.put(now, record_of(node, version, state));
    }

    /// Returns whether it was later than what this node had, and there was room for it.
    fn put(&mut self, now: Instant, record: MemberRecord) -> bool {
        let old = self.entries.get(&record.name);
        if old.is_some_and(|old| old.record >= record) {
            return false;
        }
        let is_member = record.state == MemberState::Member;
        let was_member = old.is_some_and(|old| old.record.state == MemberState::Member);
        let is_me = record.name == self.me.name;
        if is_member && !was_member && !is_me && self.in_state(true).count() >= MAX_NODES {
            return false;
        }
        let same_host = old.filter(|old| old.record.address == record.address);
        let entry = Entry {
            since: same_host.filter(|_| was_member).map_or(now, |it| it.since),
            seen: same_host.and_then(|it| it.seen),
            record,
        };
        let (name, is_new_name) = (entry.record.name.clone(), old.is_none());
        self.entries.insert(name.clone(), entry);
        self.drop_oldest_removal();
        // A removal that is too old to keep is no news, or the nodes would pass it round for ever.
        let is_taken = !is_new_name || self.entries.contains_key(&name);
        self.has_news |= is_taken;
        is_taken
    }

    fn drop_oldest_removal(&mut self) {
        let of_others = || self.in_state(false).filter(|it| it.name != self.me.name);
        let oldest = of_others().min_by_key(|record| (record.version, &record.name));
        if let Some(oldest) = oldest.filter(|_| of_others().count() > MAX_REMOVED) {
            self.entries.remove(&oldest.name.clone());
        }
    }

    fn in_state(&self, is_member: bool) -> impl Iterator<Item = &MemberRecord> {
        let records = self.entries.values().map(|entry| &entry.record);
        records.filter(move |record| (record.state == MemberState::Member) == is_member)
    }

    /// A greeting has no second address, so that comes from the record.
    fn known_as(&self, name: &str, address: IpAddr) -> Node {
        let record = self.entries.get(name).map(|entry| &entry.record);
        let record = record.filter(|record| record.address == address);
        record.map_or_else(|| Node::new(name, address), node_of)
    }

    /// What `check` would allow in a list.
    fn could_be_member(&self, node: &Node) -> bool {
        let is_host = |ip: IpAddr| {
            config::is_host_address(ip) && !ip.is_loopback() && !self.vips.contains(&ip)
        };
        let is_of_our_family = |ip: IpAddr| ip.is_ipv4() == self.me.address.0.is_ipv4();
        config::is_name(&node.name)
            && is_host(node.address.0)
            && is_of_our_family(node.address.0)
            && (node.secondary_address).is_none_or(|it| is_host(it.0) && !is_of_our_family(it.0))
    }
}

fn record_of(node: &Node, version: u64, state: MemberState) -> MemberRecord {
    MemberRecord {
        name: node.name.clone(),
        version,
        state,
        address: node.address.0,
        secondary_address: node.secondary_address.map(|address| address.0),
    }
}

fn node_of(record: &MemberRecord) -> Node {
    Node {
        secondary_address: record.secondary_address.map(Address),
        ..Node::new(&record.name, record.address)
    }
}
