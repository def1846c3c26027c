//! Copies a pool's stick table and client list to the peers, so that a successor has them.

use std::sync::Arc;
use std::time::Instant;

use crate::model::{ClientUpdate, StickEntry};
use crate::peers::Message;
use crate::pool::Pool;
use crate::sys;

/// After this many entries have passed through, the heap is worth trimming.
const BULK: usize = 1000;

pub(super) struct Replication {
    pool: Arc<Pool>,
    /// Entries sent or received since the heap was last trimmed.
    churn: usize,
    churn_at_last_tick: usize,
}

impl Replication {
    pub fn new(pool: Arc<Pool>) -> Self {
        Self {
            pool,
            churn: 0,
            churn_at_last_tick: 0,
        }
    }

    /// All that a peer should know.
    pub fn snapshot(&mut self, with_stick_table: bool) -> Vec<Message> {
        let entries = with_stick_table.then(|| self.pool.stick_entries(Instant::now()));
        let update = ClientUpdate {
            replace: true,
            opened: self.pool.journal.connections(),
            closed: Vec::new(),
        };
        self.churn += update.opened.len() + entries.as_ref().map_or(0, Vec::len);
        let clients = [Message::Clients(update)].into_iter();
        clients.chain(entries.map(Message::StickEntries)).collect()
    }

    /// What has changed since the last call.
    pub fn changes(&mut self) -> Vec<Message> {
        let changes = self.pool.take_changes(Instant::now());
        if changes.overflowed {
            return self.snapshot(true);
        }
        let update = ClientUpdate {
            replace: false,
            opened: changes.opened,
            closed: changes.closed,
        };
        self.count_clients(&update);
        let mut messages = Vec::new();
        if !changes.stick_entries.is_empty() {
            messages.push(Message::StickEntries(changes.stick_entries));
        }
        if update != ClientUpdate::default() {
            messages.push(Message::Clients(update));
        }
        messages
    }

    pub fn learn_stick_entries(&mut self, entries: &[StickEntry]) {
        self.churn += entries.len();
        self.pool.learn_stick_entries(entries, Instant::now());
    }

    pub fn count_clients(&mut self, update: &ClientUpdate) {
        self.churn += update.opened.len() + update.closed.len();
    }

    /// Gives memory back once a storm has passed.
    pub fn on_tick(&mut self) {
        if self.churn >= BULK && self.churn - self.churn_at_last_tick < BULK / 10 {
            sys::release_free_memory();
            self.churn = 0;
        }
        self.churn_at_last_tick = self.churn;
    }
}
