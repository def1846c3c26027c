//! A client and the backend that took it: two flows, and how they end.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use super::context::{Context, Leg};
use super::dial::Attempt;
use super::ending::{Ending, Need};
use super::flow::Flow;
use super::listeners::KEEPALIVE;
use super::side::Side;
use crate::datapath::access_log::Served;
use crate::pool::Target;

pub(super) struct Duplex {
    pub backend: Side,
    pub target: Arc<Target>,
    pub leg: Leg,
    pub last_active: Instant,
    to_backend: Flow,
    from_backend: Flow,
    first_close: Option<Ending>,
    has_keepalive: bool,
}

impl Duplex {
    pub fn new(attempt: Attempt, now: Instant) -> Self {
        Self {
            backend: attempt.side,
            target: attempt.target,
            leg: attempt.leg,
            last_active: now,
            to_backend: Flow::default(),
            from_backend: Flow::default(),
            first_close: None,
            has_keepalive: false,
        }
    }

    pub fn advance(&mut self, client: &mut Side, scratch: &mut [u8], context: &Context) -> Need {
        let has_more = self.pump(client, scratch, context);
        if let Some(ending) = self.pass_on_closes(client) {
            return Need::End(ending);
        }
        match (client.failed, self.backend.failed) {
            _ if has_more => Need::AnotherTurn,
            (true, _) => Need::End(Ending::ClientReset),
            (_, true) => Need::End(Ending::BackendReset),
            _ => Need::Events,
        }
    }

    /// Put off until a connection has lasted a moment, since it takes four system calls.
    pub fn enable_keepalive(&mut self) {
        if !std::mem::replace(&mut self.has_keepalive, true) {
            // This fails only on a socket that is already dead.
            self.backend.socket.set_tcp_keepalive(&KEEPALIVE).ok();
        }
    }

    pub fn served(&self) -> Served<'_> {
        Served {
            backend: &self.target.name,
            bytes_to_backend: self.to_backend.bytes,
            bytes_from_backend: self.from_backend.bytes,
        }
    }

    /// Moves what it can both ways. Returns whether there is more to move at once.
    fn pump(&mut self, client: &mut Side, scratch: &mut [u8], context: &Context) -> bool {
        let (backend, traffic, now) = (&mut self.backend, &self.target.traffic, context.now);
        let mut has_more = false;
        let mut pump = |flow: &mut Flow, from: &mut Side, to: &mut Side, total: &AtomicU64| {
            let before = flow.bytes;
            has_more |= flow.pump(from, to, scratch, &context.shared);
            let moved = flow.bytes - before;
            if moved > 0 {
                total.fetch_add(moved, Relaxed);
                self.last_active = now;
            }
        };
        // Both run even after a failure, to pass on what was received before it.
        pump(&mut self.to_backend, client, backend, &traffic.to_backend);
        pump(
            &mut self.from_backend,
            backend,
            client,
            &traffic.from_backend,
        );
        has_more
    }

    /// Returns the ending once both sides have finished.
    fn pass_on_closes(&mut self, client: &mut Side) -> Option<Ending> {
        if client.failed || self.backend.failed {
            return None;
        }
        match (
            self.to_backend.is_finished(),
            self.from_backend.is_finished(),
        ) {
            (true, true) => return self.first_close.or(Some(Ending::ClientClosed)),
            (true, false) => {
                self.first_close = Some(Ending::ClientClosed);
                self.to_backend.shut_if_finished(&mut self.backend);
            }
            (false, true) => {
                self.first_close = Some(Ending::BackendClosed);
                self.from_backend.shut_if_finished(client);
            }
            (false, false) => {}
        }
        None
    }
}
