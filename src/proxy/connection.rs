//! One admitted client: first dialling, then relayed.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use rustix::event::epoll::EventFlags;

use super::context::{Context, Leg};
use super::dial::{Attempt, Dial};
use super::ending::Ending;
use super::flow::{Flow, Side};
use super::listeners::KEEPALIVE;
use super::visitor::{Served, Visitor, reset_on_close};
use crate::balance::Target;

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

struct Relay {
    backend: Side,
    target: Arc<Target>,
    leg: Leg,
    to_backend: Flow,
    from_backend: Flow,
    first_close: Option<Ending>,
    last_active: Instant,
    has_keepalive: bool,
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

    /// Put off until a connection has lasted a moment, since it takes four system calls.
    /// Returns false while there is no backend socket yet.
    pub fn enable_keepalive(&mut self) -> bool {
        let Phase::Relaying(relay) = &mut self.phase else {
            return false;
        };
        if !std::mem::replace(&mut relay.has_keepalive, true) {
            // This fails only on a socket that is already dead.
            relay.backend.socket.set_tcp_keepalive(&KEEPALIVE).ok();
        }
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
                let served = Served {
                    backend: &relay.target.name,
                    bytes_to_backend: relay.to_backend.bytes,
                    bytes_from_backend: relay.from_backend.bytes,
                };
                self.visitor.leave(ending, served, settings, shared);
            }
        }
        shared.wake_queue();
    }
}

impl Relay {
    fn new(attempt: Attempt, now: Instant) -> Self {
        Self {
            backend: attempt.side,
            target: attempt.target,
            leg: attempt.leg,
            to_backend: Flow::default(),
            from_backend: Flow::default(),
            first_close: None,
            last_active: now,
            has_keepalive: false,
        }
    }

    fn advance(&mut self, client: &mut Side, scratch: &mut [u8], context: &Context) -> Need {
        let (backend, traffic) = (&mut self.backend, &self.target.traffic);
        let mut pump = |flow: &mut Flow, from: &mut Side, to: &mut Side, total: &AtomicU64| {
            let before = flow.bytes;
            let has_more = flow.pump(from, to, scratch, &context.shared);
            if flow.bytes > before {
                total.fetch_add(flow.bytes - before, Relaxed);
                self.last_active = context.now;
            }
            has_more
        };
        // Both run even after a failure, to pass on what was received before it.
        let has_more = pump(&mut self.to_backend, client, backend, &traffic.to_backend)
            | pump(
                &mut self.from_backend,
                backend,
                client,
                &traffic.from_backend,
            );

        let finished = (
            self.to_backend.is_finished(),
            self.from_backend.is_finished(),
        );
        if !client.failed && !backend.failed {
            match finished {
                (true, true) => return Need::End(self.first_close.unwrap_or(Ending::ClientClosed)),
                (true, false) => {
                    self.first_close = Some(Ending::ClientClosed);
                    self.to_backend.shut_if_finished(backend);
                }
                (false, true) => {
                    self.first_close = Some(Ending::BackendClosed);
                    self.from_backend.shut_if_finished(client);
                }
                (false, false) => {}
            }
        }
        match (client.failed, backend.failed) {
            _ if has_more => Need::AnotherTurn,
            (true, _) => Need::End(Ending::ClientReset),
            (_, true) => Need::End(Ending::BackendReset),
            _ => Need::Events,
        }
    }
}
