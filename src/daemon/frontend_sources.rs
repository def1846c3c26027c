//! What a frontend has to tell the daemon, and where that comes from.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, watch};

use crate::datapath::direct::{self, Outgoing};
use crate::model::{BackendView, Capacity};
use crate::pool::Pool;
use crate::runtime::reach;

/// New connections reach the peers in batches this far apart.
const REPLICATION_INTERVAL: Duration = Duration::from_millis(20);

pub(super) enum Event {
    PoolChanged,
    ViewChanged,
    PathChanged,
    StickEntriesMoved,
    ForPeers(Outgoing),
    ReplicationDue,
}

pub(super) struct Sources {
    pool: Arc<Pool>,
    changes: watch::Receiver<()>,
    backends: watch::Receiver<BTreeMap<String, BackendView>>,
    capacity: watch::Receiver<Option<Capacity>>,
    direct: watch::Receiver<direct::State>,
    direct_messages: mpsc::UnboundedReceiver<Outgoing>,
    next_replication: Option<Instant>,
}

impl Sources {
    pub fn new(
        pool: Arc<Pool>,
        direct: watch::Receiver<direct::State>,
        direct_messages: mpsc::UnboundedReceiver<Outgoing>,
    ) -> Self {
        Self {
            changes: pool.changes(),
            backends: pool.backends(),
            capacity: pool.capacity(),
            pool,
            direct,
            direct_messages,
            next_replication: None,
        }
    }

    /// It can be cancelled and called again.
    pub async fn next(&mut self) -> Event {
        loop {
            return tokio::select! {
                _ = self.changes.changed() => Event::PoolChanged,
                _ = self.backends.changed() => Event::ViewChanged,
                _ = self.capacity.changed() => Event::ViewChanged,
                _ = self.direct.changed() => Event::PathChanged,
                () = self.pool.stick_entries_moved() => Event::StickEntriesMoved,
                Some(outgoing) = self.direct_messages.recv() => Event::ForPeers(outgoing),
                () = self.pool.journal.wait(), if self.next_replication.is_none() => {
                    self.next_replication = Some(Instant::now() + REPLICATION_INTERVAL);
                    continue;
                }
                () = reach(self.next_replication) => {
                    self.next_replication = None;
                    Event::ReplicationDue
                }
            };
        }
    }
}
