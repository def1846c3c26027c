//! Tells the pool whether a backend served a direct connection or failed it.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use super::rules::sets::{self, SERVER_RESET_LIFE, SERVER_RESETS};
use super::table::RuleTable;
use crate::net::conntrack::{Entry, TcpState};
use crate::pool::{BackendId, Failure, FailureKind, Pool};

/// The least time between two reads of the rules' list of resets, which a flood makes long.
const READ_INTERVAL: Duration = Duration::from_millis(500);
/// The most resets that wait for that read.
const MOST_RESETS: usize = 4096;
/// By then even a distant client has acknowledged a packet.
const STALL: Duration = Duration::from_millis(700);
/// Every path carries a packet of this size.
const SMALL_PACKET: u64 = 576;

/// One connection, as far as its outcome goes.
pub struct Progress {
    backend: BackendId,
    opened: Instant,
    /// As it was when the client's latest packet was first counted, and when that was.
    quiet_since: Option<(Entry, Instant)>,
    /// When large packets were first seen to have followed that.
    unanswered_since: Option<Instant>,
    has_stalled: bool,
}

impl Progress {
    pub fn new(backend: BackendId, opened: Instant) -> Self {
        Self {
            backend,
            opened,
            quiet_since: None,
            unanswered_since: None,
            has_stalled: false,
        }
    }

    /// Reports a server that goes on sending large packets to a client that acknowledges none.
    pub fn look_for_stall(&mut self, entry: &Entry, pool: &Pool, now: Instant) {
        let ip = entry.connection.client.ip();
        // The packets got through after all. A watch would not end for hours.
        if self.has_stalled && !entry.awaits_client {
            self.has_stalled = false;
            pool.decide(|balancer| balancer.recovered(ip, self.backend));
        }
        let Some([client, server]) = entry.counters.filter(|_| !self.has_stalled) else {
            return;
        };
        let earlier = self.quiet_since.and_then(|(earlier, at)| {
            let [client_then, server_then] = earlier.counters?;
            (earlier.awaits_client && client_then == client).then_some((server_then, at))
        });
        let Some((server_then, since)) = earlier else {
            (self.quiet_since, self.unanswered_since) = (Some((*entry, now)), None);
            return;
        };
        let packets = server.packets.saturating_sub(server_then.packets);
        let bytes = server.bytes.saturating_sub(server_then.bytes);
        if bytes > packets * SMALL_PACKET
            && now >= *self.unanswered_since.get_or_insert(now) + STALL
        {
            self.has_stalled = true;
            let failure = Failure {
                kind: FailureKind::Stall,
                opened: self.opened,
                failed: since,
            };
            pool.decide(|balancer| balancer.failed(ip, self.backend, failure, now));
        }
    }
}

#[derive(Default)]
pub struct Outcomes {
    /// Connections that ended in a reset, by their source as the server sees it. Conntrack doesn't
    /// say which side sent it, so the rules note the servers' resets.
    resets: HashMap<SocketAddr, (IpAddr, Progress)>,
    next_read: Option<Instant>,
}

impl Outcomes {
    /// Takes a connection that has ended, with its last entry and the bytes that its server sent.
    pub fn on_end(&mut self, entry: &Entry, progress: Progress, from_backend: u64, pool: &Pool) {
        let ip = entry.connection.client.ip();
        match entry.state {
            Some(TcpState::Closed) if from_backend > 0 => {
                pool.decide(|balancer| {
                    balancer.served(ip, progress.backend);
                    if progress.has_stalled {
                        balancer.recovered(ip, progress.backend);
                    }
                });
            }
            // After a close, a reset is the usual answer to the other side's last words, such as
            // TLS's close_notify. A stalled client answers in the same way, so no stall is taken back.
            Some(TcpState::Reset) if entry.has_fin && from_backend > 0 => {
                pool.decide(|balancer| balancer.served(ip, progress.backend));
            }
            Some(TcpState::Reset) if !entry.has_fin && self.resets.len() < MOST_RESETS => {
                self.resets.insert(entry.source, (ip, progress));
            }
            _ => {}
        }
    }

    /// Reports the resets that came from a server.
    pub fn review(&mut self, table: &RuleTable, pool: &Pool, now: Instant) {
        if self.resets.is_empty() || self.next_read.is_some_and(|at| now < at) {
            return;
        }
        self.next_read = Some(now + READ_INTERVAL);
        let resets = std::mem::take(&mut self.resets);
        let noted = table.read(SERVER_RESETS, SERVER_RESET_LIFE);
        let mut noted = noted.unwrap_or_default();
        noted.sort_by_key(|(_, at)| *at);
        for (key, at) in noted {
            let reset = sets::read_client_port(&key).and_then(|source| resets.get(&source));
            if let Some((ip, progress)) = reset {
                let failure = Failure {
                    kind: FailureKind::Reset,
                    opened: progress.opened,
                    failed: at,
                };
                pool.decide(|balancer| balancer.failed(*ip, progress.backend, failure, now));
            }
        }
    }
}
