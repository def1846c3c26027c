//! Counts connections that got their backend without asking, as direct ones do.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Instant;

use super::Balancer;
use super::retired::Retired;
use crate::pool::{BackendId, Target};

impl Balancer {
    /// Each backend that has an address.
    pub fn targets(&self) -> Vec<Arc<Target>> {
        self.members
            .iter()
            .filter_map(|member| member.target.clone())
            .collect()
    }

    /// Counts a connection until [`Self::release`]. Its server has one of `addresses`, and if no
    /// backend is there any more, the connection drains.
    pub fn adopt(&mut self, addresses: &[SocketAddr]) -> Arc<Target> {
        let current = self.members.iter().flat_map(|member| &member.target);
        let mut known = current.chain(self.retired.iter().map(|retired| &retired.target));
        let target = known
            .find(|target| addresses.contains(&target.address))
            .cloned();
        let target = target.unwrap_or_else(|| {
            self.next_id += 1;
            let (id, address) = (BackendId(self.next_id), addresses[0]);
            let target = Arc::new(Target::new(
                id,
                &address.to_string(),
                address,
                Arc::default(),
            ));
            self.retired.push(Retired::from(target.clone()));
            target
        });
        target.count_in();
        self.adopted += 1;
        self.connections_peak = self.connections_peak.max(self.connections + self.adopted);
        if let Some(member) = self.counting(target.id) {
            member.load += 1;
            member.count_connection();
        }
        target
    }

    pub fn release(&mut self, target: &Target) {
        target.count_out();
        self.adopted -= 1;
        if let Some(member) = self.counting(target.id) {
            member.load -= 1;
            member.connections -= 1;
        }
    }

    /// Records that `client` has just been given `backend`.
    pub fn follow(&mut self, client: IpAddr, backend: BackendId, now: Instant) {
        // The kernel goes on sending a client the old way for a moment after its move.
        if self.is_regular(backend) && !self.detours.has_just_left(client, backend, now) {
            self.stick(client, backend, now);
        }
    }

    /// Keeps the entry of a client that is still connected to `backend` from expiring, since its
    /// packets find their way by that entry.
    pub fn keep_following(&mut self, client: IpAddr, backend: BackendId, now: Instant) {
        let is_due = self.table.get(client, now).is_none_or(|entry| {
            entry.backend == backend && entry.expires_in < self.sticky.expire.0 / 2
        });
        if is_due {
            self.follow(client, backend, now);
        }
    }

    /// Sets how many connections each backend has through the other nodes.
    pub fn count_remote(&mut self, connections: impl Fn(&str) -> u64) {
        for member in &mut self.members {
            member.remote = connections(&member.config.name);
        }
    }
}
