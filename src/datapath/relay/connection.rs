//! One admitted client: first dialling, then relayed.

use std::sync::Arc;
use std::time::Instant;

use rustix::event::epoll::EventFlags;

use super::client::{ClientSocket, reset_on_close};
use super::context::{Context, Leg};
use super::dial::Dial;
use super::duplex::Duplex;
use super::ending::{Ending, Need};
use crate::datapath::access_log::Served;
use crate::pool::Target;

pub(super) struct Connection {
    pub client: ClientSocket,
    phase: Phase,
    /// Its entry among the worker's timers.
    pub timer: Option<Instant>,
    /// It is among the worker's unfinished connections.
    pub awaits_turn: bool,
}

enum Phase {
    Dialling(Dial),
    Relaying(Duplex),
}

impl Connection {
    pub fn new(client: ClientSocket, slot: usize, target: Arc<Target>, context: &Context) -> Self {
        Self {
            phase: Phase::Dialling(Dial::start(client.kind, slot, target, context)),
            client,
            timer: None,
            awaits_turn: false,
        }
    }

    pub fn note(&mut self, leg: Leg, events: EventFlags, context: &Context) {
        match &mut self.phase {
            _ if leg == Leg::CLIENT => self.client.side.note(events),
            Phase::Relaying(duplex) if leg == duplex.leg => duplex.backend.note(events),
            // The last word of an attempt that lost its race.
            Phase::Relaying(_) => {}
            Phase::Dialling(dial) => {
                if let Some(winner) = dial.on_event(leg, events, context) {
                    self.phase = Phase::Relaying(Duplex::new(winner, context.now));
                }
            }
        }
    }

    /// Does whatever the events so far and the time allow.
    pub fn advance(&mut self, scratch: &mut [u8], context: &Context) -> Need {
        match &mut self.phase {
            Phase::Relaying(duplex) => duplex.advance(&mut self.client.side, scratch, context),
            Phase::Dialling(_) if self.client.side.failed => Need::End(Ending::ClientReset),
            Phase::Dialling(dial) => {
                dial.advance(context);
                let rejected = |rejection| Need::End(Ending::Rejected(rejection));
                dial.deadline().map_or_else(rejected, Need::WakeAt)
            }
        }
    }

    pub fn is_relayed_to(&self, target: &Arc<Target>) -> bool {
        matches!(&self.phase, Phase::Relaying(duplex) if Arc::ptr_eq(&duplex.target, target))
    }

    pub fn last_active(&self) -> Option<Instant> {
        match &self.phase {
            Phase::Dialling(_) => None,
            Phase::Relaying(duplex) => Some(duplex.last_active),
        }
    }

    /// Returns false while there is no backend socket yet.
    pub fn enable_keepalive(&mut self) -> bool {
        let Phase::Relaying(duplex) = &mut self.phase else {
            return false;
        };
        duplex.enable_keepalive();
        true
    }

    pub fn end(self, ending: Ending, context: &Context) {
        let (shared, kind) = (&context.shared, self.client.kind);
        let close = |served: Served| {
            let (settings, journal) = (&context.settings, &shared.pool.journal);
            self.client
                .close(ending, served, settings, &shared.counters, journal);
        };
        match self.phase {
            Phase::Dialling(mut dial) => {
                dial.cancel(context);
                shared.pool.decide(|balancer| balancer.depart(kind, None));
                close(Served::default());
            }
            Phase::Relaying(duplex) => {
                shared
                    .pool
                    .decide(|balancer| balancer.depart(kind, Some(&duplex.target)));
                if !ending.is_orderly() {
                    reset_on_close(&duplex.backend.socket);
                }
                close(duplex.served());
            }
        }
        shared.wake_queue();
    }
}
