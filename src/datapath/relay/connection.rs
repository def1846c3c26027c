//! One admitted client: first dialling, then relayed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::epoll::EventFlags;

use super::client::{ClientSocket, reset_on_close};
use super::context::{Context, Leg};
use super::dial::Dial;
use super::duplex::Duplex;
use super::ending::{Ending, Need, Rejection};
use super::fairness::{Occupant, Place, Usage};
use super::keepalive;
use super::outcome;
use super::shared::Command;
use crate::pool::{Balancer, Target};

/// A probe is closed within 2.5 s. What outlives this is a client that has a witness's port by chance.
const PROBE_LIFE: Duration = Duration::from_secs(3);
/// More than a backend sends in a TLS handshake.
const PROBE_BYTES: u64 = 16 << 10;
/// The time that a client gets to send something before it counts as silent.
const FIRST_BYTE: Duration = Duration::from_millis(500);

pub(super) struct Connection {
    pub client: ClientSocket,
    phase: Phase,
    /// Its entry among the worker's timers.
    pub timer: Option<Instant>,
    /// It is among the worker's unfinished connections.
    pub awaits_turn: bool,
    /// Since when its client has had to show that it is still there.
    doubted: Option<Instant>,
    /// It has ceased to be a witness with the limits reached, and awaits the next census.
    is_surplus: bool,
}

/// Whether a new or doubted connection needs any more attention.
pub(super) enum Settling {
    Unsettled,
    Settled,
    End(Ending),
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
            doubted: None,
            is_surplus: false,
        }
    }

    pub fn note(&mut self, leg: Leg, events: EventFlags, context: &Context) {
        match &mut self.phase {
            _ if leg == Leg::CLIENT => self.client.side.note(events),
            Phase::Relaying(duplex) if leg == duplex.leg => duplex.backend.note(events),
            // The last word of an attempt that lost its race.
            Phase::Relaying(_) => {}
            Phase::Dialling(dial) => {
                if let Some(mut winner) = dial.on_event(leg, events, context) {
                    if let Some(version) = context.settings.service.proxy_protocol() {
                        winner.side.failed |= !self.client.introduce(version, &winner.side.socket);
                    }
                    let is_counted = !self.client.is_witness();
                    self.phase = Phase::Relaying(Duplex::new(winner, is_counted, context.now));
                }
            }
        }
    }

    /// Does whatever the events so far and the time allow.
    pub fn advance(&mut self, scratch: &mut [u8], context: &Context) -> Need {
        match &mut self.phase {
            Phase::Relaying(duplex) => {
                match duplex.advance(&mut self.client.side, scratch, context) {
                    Need::Events => outcome::watch(&self.client, duplex, context),
                    need => need,
                }
            }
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

    /// Does what is put off until a connection has lasted a moment, which most never do.
    pub fn settle(&mut self, context: &Context) -> Settling {
        let (client, shared, now) = (&mut self.client, &context.shared, context.now);
        let Phase::Relaying(duplex) = &mut self.phase else {
            return Settling::Unsettled;
        };
        if client.is_witness() {
            if now < client.arrived + PROBE_LIFE {
                return Settling::Unsettled;
            }
            // A probe whose backend is too slow to answer its close.
            if client.side.hung_up && duplex.served().bytes_from_backend <= PROBE_BYTES {
                return Settling::End(Ending::ClientReset);
            }
            client.promote(&context.settings, &shared.counters, &shared.pool.journal);
            duplex.start_counting();
            let (ip, backend) = (client.address.ip(), duplex.target.id);
            if !shared
                .pool
                .decide(|balancer| balancer.promote(ip, backend, now))
            {
                self.is_surplus = true;
                shared.workers[0].send(Command::WantCensus);
            }
        }
        let is_unheard = |since: Instant| keepalive::silence(&client.side.socket) > since.elapsed();
        if self.doubted.is_some_and(is_unheard) {
            return Settling::Unsettled;
        }
        self.doubted = None;
        keepalive::set(&client.side.socket, &keepalive::ORDINARY);
        keepalive::set(&duplex.backend.socket, &keepalive::ORDINARY);
        Settling::Settled
    }

    /// Has the kernel ask whether the client is still there, until it has settled again.
    pub fn doubt(&mut self, now: Instant) {
        self.doubted = Some(now);
        keepalive::set(&self.client.side.socket, &keepalive::IN_DOUBT);
    }

    /// The ending, if a side has died in a way that keepalive does not see.
    pub fn find_death(&mut self, silence_limit: Duration) -> Option<Ending> {
        match &mut self.phase {
            Phase::Dialling(_) => None,
            Phase::Relaying(duplex) => duplex.find_death(&self.client.side, silence_limit),
        }
    }

    /// What a census says of it, unless it is a witness.
    pub fn describe(&mut self, place: Place, now: Instant) -> Option<Occupant> {
        let usage = match &self.phase {
            Phase::Relaying(duplex) if !duplex.is_unused() => Usage::Used,
            Phase::Relaying(_) if now >= self.client.arrived + FIRST_BYTE => Usage::Silent,
            _ => Usage::Unproven,
        };
        (!self.client.is_witness()).then(|| Occupant {
            place,
            usage,
            last_active: self.last_active().unwrap_or(now),
            is_surplus: std::mem::take(&mut self.is_surplus),
        })
    }

    pub fn end(self, ending: Ending, context: &Context) {
        self.end_then(ending, context, |_| ());
    }

    /// `then` runs before any other thread can take the slot.
    pub fn end_then<T>(
        mut self,
        ending: Ending,
        context: &Context,
        then: impl FnOnce(&mut Balancer) -> T,
    ) -> T {
        if let Phase::Dialling(dial) = &mut self.phase {
            dial.cancel(context);
        }
        let duplex = match &self.phase {
            Phase::Dialling(_) => None,
            Phase::Relaying(duplex) => Some(duplex),
        };
        let (mut client, shared) = (self.client, &context.shared);
        let result = shared.pool.decide(|balancer| {
            balancer.depart(client.kind, duplex.map(|duplex| &*duplex.target));
            if let Some(duplex) = duplex {
                outcome::report(balancer, &client, duplex, ending, context.now);
            }
            then(balancer)
        });
        if let Some(duplex) = duplex.filter(|_| !ending.is_orderly()) {
            reset_on_close(&duplex.backend.socket);
        }
        if ending == Ending::Rejected(Rejection::OutOfResources) {
            // Nothing has been read from it, and a greedier client may yet give way.
            context.unregister(&client.side.socket);
            client.lacks_resources = true;
            shared.workers[0].send(Command::Return(client));
        } else {
            let served = duplex.map(Duplex::served).unwrap_or_default();
            let (settings, journal) = (&context.settings, &shared.pool.journal);
            client.close(ending, served, settings, &shared.counters, journal);
        }
        shared.wake_queue();
        result
    }
}
