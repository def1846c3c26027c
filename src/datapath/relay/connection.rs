//! One admitted client: first dialling, then relayed.

use std::sync::Arc;
use std::time::Instant;

use rustix::event::epoll::EventFlags;

use super::context::{Context, Leg};
use super::dial::Dial;
use super::duplex::Relay;
use super::ending::Ending;
use super::visitor::{Served, Visitor, reset_on_close};
use crate::pool::Target;

pub(super) struct Connection {
    pub visitor: Visitor,
    phase: Phase,
    /// Its entry among the worker's timers.
    pub timer: Option<Instant>,
    /// It is among the worker's unfinished connections.
    pub awaits_turn: bool,
}

enum Phase {
    Dialling(Dial),
    Relaying(Relay),
}

/// What a connection needs next.
pub(super) enum Need {
    Events,
    WakeAt(Instant),
    AnotherTurn,
    End(Ending),
}

impl Connection {
    pub fn new(visitor: Visitor, slot: usize, target: Arc<Target>, context: &Context) -> Self {
        Self {
            phase: Phase::Dialling(Dial::start(visitor.client, slot, target, context)),
            visitor,
            timer: None,
            awaits_turn: false,
        }
    }

    pub fn note(&mut self, leg: Leg, events: EventFlags, context: &Context) {
        match &mut self.phase {
            _ if leg == Leg::CLIENT => self.visitor.side.note(events),
            Phase::Relaying(relay) if leg == relay.leg => relay.backend.note(events),
            // The last word of an attempt that lost its race.
            Phase::Relaying(_) => {}
            Phase::Dialling(dial) => {
                if let Some(winner) = dial.on_event(leg, events, context) {
                    self.phase = Phase::Relaying(Relay::new(winner, context.now));
                }
            }
        }
    }

    /// Does whatever the events so far and the time allow.
    pub fn advance(&mut self, scratch: &mut [u8], context: &Context) -> Need {
        match &mut self.phase {
            Phase::Relaying(relay) => relay.advance(&mut self.visitor.side, scratch, context),
            Phase::Dialling(_) if self.visitor.side.failed => Need::End(Ending::ClientReset),
            Phase::Dialling(dial) => {
                dial.advance(context);
                let rejected = |rejection| Need::End(Ending::Rejected(rejection));
                dial.deadline().map_or_else(rejected, Need::WakeAt)
            }
        }
    }

    pub fn is_relayed_to(&self, target: &Arc<Target>) -> bool {
        matches!(&self.phase, Phase::Relaying(relay) if Arc::ptr_eq(&relay.target, target))
    }

    pub fn last_active(&self) -> Option<Instant> {
        match &self.phase {
            Phase::Dialling(_) => None,
            Phase::Relaying(relay) => Some(relay.last_active),
        }
    }

    /// Returns false while there is no backend socket yet.
    pub fn enable_keepalive(&mut self) -> bool {
        let Phase::Relaying(relay) = &mut self.phase else {
            return false;
        };
        relay.enable_keepalive();
        true
    }

    pub fn end(self, ending: Ending, context: &Context) {
        let (settings, shared, client) = (&context.settings, &context.shared, self.visitor.client);
        match self.phase {
            Phase::Dialling(mut dial) => {
                dial.cancel(context);
                shared.decide(|balancer| balancer.depart(client, None));
                self.visitor
                    .leave(ending, Served::default(), settings, shared);
            }
            Phase::Relaying(relay) => {
                shared.decide(|balancer| balancer.depart(client, Some(relay.target.id)));
                if !ending.is_orderly() {
                    reset_on_close(&relay.backend.socket);
                }
                self.visitor.leave(ending, relay.served(), settings, shared);
            }
        }
        shared.wake_queue();
    }
}
