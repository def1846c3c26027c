//! A client and the backend that took it: two flows, and how they end.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::context::{Context, Leg};
use super::dial::Attempt;
use super::ending::{Ending, Need};
use super::flow::Flow;
use super::keepalive::{self, Delivery};
use super::side::Side;
use crate::datapath::access_log::Served;
use crate::pool::Target;

/// How far the wait for a backend's close has come.
#[derive(Default, Clone, Copy)]
pub(super) enum StallWatch {
    #[default]
    Unarmed,
    ClientClosed(Instant),
    Reported,
}

pub(super) struct Duplex {
    pub backend: Side,
    pub target: Arc<Target>,
    pub leg: Leg,
    pub last_active: Instant,
    pub stall: StallWatch,
    to_backend: Flow,
    from_backend: Flow,
    first_close: Option<Ending>,
    /// A witness's bytes are left out of the backend's totals.
    is_counted: bool,
    /// Something has been written since both sockets were last found with nothing to deliver.
    has_written: bool,
}

impl Duplex {
    pub fn new(attempt: Attempt, is_counted: bool, now: Instant) -> Self {
        Self {
            backend: attempt.side,
            target: attempt.target,
            leg: attempt.leg,
            last_active: now,
            stall: StallWatch::default(),
            to_backend: Flow::default(),
            from_backend: Flow::default(),
            first_close: None,
            is_counted,
            has_written: false,
        }
    }

    pub fn advance(&mut self, client: &mut Side, scratch: &mut [u8], context: &Context) -> Need {
        self.has_written = true;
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

    /// Adds its bytes to the backend's totals, those so far included.
    pub fn start_counting(&mut self) {
        self.is_counted = true;
        let traffic = &self.target.traffic;
        traffic.to_backend.fetch_add(self.to_backend.bytes, Relaxed);
        (traffic.from_backend).fetch_add(self.from_backend.bytes, Relaxed);
    }

    /// The ending, if a side has died with bytes on their way to it.
    pub fn find_death(&mut self, client: &Side, silence_limit: Duration) -> Option<Ending> {
        if !self.has_written {
            return None;
        }
        let delivery = |side: &Side| keepalive::delivery(&side.socket, silence_limit);
        match (delivery(client), delivery(&self.backend)) {
            (Delivery::PeerDied, _) => return Some(Ending::ClientReset),
            (_, Delivery::PeerDied) => return Some(Ending::BackendReset),
            both => self.has_written = both != (Delivery::Complete, Delivery::Complete),
        }
        None
    }

    /// Whether the client has closed, and whether the backend has.
    pub fn closes(&self) -> [bool; 2] {
        [&self.to_backend, &self.from_backend].map(Flow::is_finished)
    }

    pub fn is_unused(&self) -> bool {
        self.to_backend.bytes + self.from_backend.bytes == 0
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
                self.last_active = now;
                if self.is_counted {
                    total.fetch_add(moved, Relaxed);
                }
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
