//! Keeps the kernel's copy of the stick table: one set of client addresses for each node.
//!
//! The pool decides what expires and what gives way, so the copy never fills up.

use std::collections::HashMap;
use std::io;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::rules::sets;
use super::table::{KEYS_PER_COMMIT, RuleTable};
use crate::model::StickEntry;
use crate::net::{from_octets, octets};
use crate::pool::{BackendId, Pool};

pub struct StickSets<'a> {
    pub table: &'a RuleTable,
    pub pool: &'a Pool,
    /// Every node of the family, with its backend.
    pub nodes: &'a [(IpAddr, Option<BackendId>)],
}

impl StickSets<'_> {
    /// Follows the clients that have left the given backends, or had none.
    pub fn follow(
        &self,
        moves: &HashMap<IpAddr, Option<BackendId>>,
        now: Instant,
    ) -> io::Result<()> {
        let moves: Vec<_> = moves
            .iter()
            .filter(|(client, _)| self.is_in_family(**client))
            .collect();
        for piece in moves.chunks(KEYS_PER_COMMIT) {
            let (mut added, mut deleted) =
                (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
            for (client, former) in piece {
                let (former, current) = (
                    self.node_of(**former),
                    self.node_of(self.backend_of(**client, now)),
                );
                for (list, node) in [(&mut deleted, former), (&mut added, current)] {
                    if let Some(node) = node.filter(|_| former != current) {
                        list.entry(sets::sticky(node))
                            .or_default()
                            .push(octets(**client));
                    }
                }
            }
            if !added.is_empty() || !deleted.is_empty() {
                self.table.change(|batch| {
                    let batch = deleted
                        .iter()
                        .fold(batch, |batch, (set, keys)| batch.delete_elements(set, keys));
                    added
                        .iter()
                        .fold(batch, |batch, (set, keys)| batch.add_elements(set, keys))
                })?;
            }
        }
        Ok(())
    }

    /// Makes the whole copy right, with no moment at which a right entry is missing.
    pub fn reconcile(&self, now: Instant) -> io::Result<()> {
        for (node, backend) in self.nodes {
            let set = sets::sticky(*node);
            let wanted = self
                .pool
                .stick_table(now)
                .filter(|entry| Some(entry.backend) == *backend && self.is_in_family(entry.client));
            let mut wrong = read(self.table, *node)?;
            wrong.retain(|client| backend.is_none() || self.backend_of(*client, now) != *backend);
            self.table.add(
                &set,
                &wanted.map(|entry| octets(entry.client)).collect::<Vec<_>>(),
            )?;
            for piece in wrong.chunks(KEYS_PER_COMMIT) {
                let keys: Vec<_> = piece.iter().copied().map(octets).collect();
                self.table
                    .change(|batch| batch.delete_elements(&set, &keys))?;
            }
        }
        Ok(())
    }

    fn backend_of(&self, client: IpAddr, now: Instant) -> Option<BackendId> {
        let entry = self
            .pool
            .decide(|balancer| balancer.stick_table().get(client, now));
        entry.map(|entry| entry.backend)
    }

    fn node_of(&self, backend: Option<BackendId>) -> Option<IpAddr> {
        let found = self
            .nodes
            .iter()
            .find(|(_, its)| backend.is_some() && *its == backend);
        found.map(|(node, _)| *node)
    }

    fn is_in_family(&self, client: IpAddr) -> bool {
        self.nodes[0].0.is_ipv4() == client.is_ipv4()
    }
}

/// What an earlier process left in `node`'s set. The entries get half of `expire`, so that a
/// peer's entry that has changed since then wins.
pub fn left_over(
    table: &RuleTable,
    node: IpAddr,
    backend: &str,
    expire: Duration,
) -> Vec<StickEntry> {
    let entry = |client| StickEntry {
        client,
        backend: backend.to_owned(),
        expires_in_ms: (expire / 2).as_millis() as u64,
    };
    read(table, node).into_iter().flatten().map(entry).collect()
}

fn read(table: &RuleTable, node: IpAddr) -> io::Result<Vec<IpAddr>> {
    let elements = table.read(&sets::sticky(node), Duration::ZERO)?;
    Ok(elements
        .iter()
        .filter_map(|(key, _)| from_octets(key))
        .collect())
}
