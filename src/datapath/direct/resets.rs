//! Resets connections whose sequence numbers we don't know.
//!
//! A connection goes into the `resets` set, where its next packet is answered with a valid reset,
//! and a stray SYN-ACK draws that packet from a client that is idle.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use super::probes::send;
use crate::model::ClientConnection;
use crate::net::conntrack::Entry;
use crate::net::{Segment, SegmentSender};

/// A client answers a stray SYN-ACK at most every 500 ms, so a lost answer needs that long a wait.
/// The early rounds are for a client that has just answered a prompt.
const RESET_ROUNDS_MS: &[u64] = &[0, 120, 260, 550, 1100, 2200];
/// The gap leaves the client free to answer once a suspect owner has been found silent.
const PROMPT_ROUNDS_MS: &[u64] = &[0, 1300, 2500, 5000];

#[derive(Default)]
pub struct Resets(Vec<Job>);

struct Job {
    start: Instant,
    round: usize,
    connections: HashSet<ClientConnection>,
    kind: Kind,
}

enum Kind {
    Prompt,
    /// With conntrack's entries for those that this node owns.
    Reset(Vec<Entry>),
}

impl Resets {
    /// Makes idle clients send a packet, which shows whether their connections live.
    pub fn prompt(&mut self, connections: Vec<ClientConnection>, now: Instant) {
        self.add(connections, Kind::Prompt, now);
    }

    /// Resets connections that no node has.
    pub fn reset_ownerless(&mut self, connections: Vec<ClientConnection>, now: Instant) {
        self.add(connections, Kind::Reset(Vec::new()), now);
    }

    /// Resets both ends of this node's own connections, from `start` on.
    pub fn reset_own(&mut self, entries: Vec<Entry>, start: Instant) {
        let connections = entries.iter().map(|entry| entry.connection).collect();
        self.add(connections, Kind::Reset(entries), start);
    }

    pub fn is_resetting(&self, connection: &ClientConnection) -> bool {
        let resets =
            |job: &Job| matches!(job.kind, Kind::Reset(_)) && job.connections.contains(connection);
        self.0.iter().any(resets)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.0.iter().filter_map(Job::deadline).min()
    }

    /// `doom` puts connections into the `resets` set.
    pub fn advance(
        &mut self,
        sender: &SegmentSender,

        doom: impl Fn(&HashSet<ClientConnection>),
        now: Instant,
    ) {
        for job in self
            .0
            .iter_mut()
            .filter(|job| job.deadline().is_some_and(|at| at <= now))
        {
            let is_first = job.round == 0;
            job.round += 1;
            if is_first && matches!(job.kind, Kind::Reset(_)) {
                doom(&job.connections);
            }
            // By now the client is gone, and its host answers the server with a reset.
            if let (Kind::Reset(entries), false) = (&job.kind, is_first) {
                for entry in entries {
                    send(sender, Segment::stray_syn_ack(entry.source, entry.server));
                }
            }
            for connection in &job.connections {
                send(
                    sender,
                    Segment::stray_syn_ack(connection.service, connection.client),
                );
            }
        }
        self.0.retain(|job| job.deadline().is_some());
    }

    fn add(&mut self, connections: Vec<ClientConnection>, kind: Kind, start: Instant) {
        if !connections.is_empty() {
            self.0.push(Job {
                start,
                round: 0,
                connections: connections.into_iter().collect(),
                kind,
            });
        }
    }
}

impl Job {
    fn deadline(&self) -> Option<Instant> {
        let rounds = match self.kind {
            Kind::Prompt => PROMPT_ROUNDS_MS,
            Kind::Reset(_) => RESET_ROUNDS_MS,
        };
        Some(self.start + Duration::from_millis(*rounds.get(self.round)?))
    }
}
