//! What a worker does for its connections as time passes, twice a second.

use super::Worker;
use crate::datapath::relay::connection::{Connection, Settling};
use crate::datapath::relay::ending::Ending;
use crate::pool::HEARTBEAT;

/// The most clients asked at a time whether they are there, so that no queue drops the probes.
const DOUBTS_AT_ONCE: usize = 2000;
/// How often each connection is looked at within the silence limit.
const LOOKS: u32 = 12;

#[derive(Default)]
pub(super) struct Upkeep {
    /// The slots of new and doubted connections.
    pub unsettled: Vec<usize>,
    /// The slots that a verification has yet to reach.
    unverified: Vec<usize>,
    round: usize,
}

impl Worker {
    pub(super) fn do_housekeeping(&mut self) {
        self.mailbox().heartbeat.beat();
        self.settle_connections();
        self.doubt_some_clients();
        self.end_dead_connections();
        self.use_acceptor(|acceptor, context| acceptor.watch_limit(context));
        if let Some(limit) = self.context.settings.idle_timeout {
            let now = self.context.now;
            let is_idle = |one: &Connection| one.last_active().is_some_and(|at| now >= at + limit);
            self.end_where(Ending::Idle, is_idle);
        }
    }

    pub(super) fn verify_clients(&mut self) {
        self.upkeep.unverified = self.connections.iter().map(|(slot, _)| slot).collect();
        self.doubt_some_clients();
    }

    fn settle_connections(&mut self) {
        let mut slots = std::mem::take(&mut self.upkeep.unsettled);
        slots.retain(|slot| self.connections.contains(*slot));
        slots.sort_unstable();
        slots.dedup();
        for slot in slots {
            match self.connections[slot].settle(&self.context) {
                Settling::Unsettled => self.upkeep.unsettled.push(slot),
                Settling::Settled => {}
                Settling::End(ending) => self.end(slot, ending),
            }
        }
    }

    fn doubt_some_clients(&mut self) {
        let unverified = &mut self.upkeep.unverified;
        for slot in unverified.drain(unverified.len().saturating_sub(DOUBTS_AT_ONCE)..) {
            if let Some(connection) = self.connections.get_mut(slot) {
                connection.doubt(self.context.now);
                self.upkeep.unsettled.push(slot);
            }
        }
        unverified.shrink_to_fit();
    }

    /// Looks at a share of the slots each time.
    fn end_dead_connections(&mut self) {
        let limit = self.context.settings.silence_limit;
        let rounds = ((limit / LOOKS).div_duration_f32(HEARTBEAT) as usize).max(1);
        self.upkeep.round = (self.upkeep.round + 1) % rounds;
        for slot in (self.upkeep.round..self.connections.capacity()).step_by(rounds) {
            let connection = self.connections.get_mut(slot);
            if let Some(ending) = connection.and_then(|one| one.find_death(limit)) {
                self.end(slot, ending);
            }
        }
    }
}
