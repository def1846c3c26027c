//! What a successor needs from this node: the clients of the VIP, and what changed lately.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use crate::model::ClientConnection;
use crate::sync::lock;

/// The most unread changes: a 5,000-node cluster's reconnect storm, three times over.
const MAX_CHANGES: usize = 65_536;
/// Time enough for some node to take the VIP that this one has given up.
const ABANDONED_FOR: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Journal {
    state: Mutex<State>,
    written: Notify,
}

#[derive(Default)]
struct State {
    /// Counted, since a client can reuse a port before another worker has seen it close.
    open: BTreeMap<ClientConnection, u32>,
    /// Those that were reset as the VIP left, and when. The peers take them to be open.
    abandoned: BTreeMap<ClientConnection, Instant>,
    /// Absent while nobody reads the journal.
    unread: Option<Unread>,
}

#[derive(Default)]
pub(super) struct Unread {
    pub stored: BTreeSet<IpAddr>,
    pub opened: BTreeSet<ClientConnection>,
    pub closed: BTreeSet<ClientConnection>,
    pub overflowed: bool,
}

impl State {
    /// Returns whether that was the last connection between these ports.
    fn count_out(&mut self, connection: ClientConnection) -> bool {
        let Entry::Occupied(mut count) = self.open.entry(connection) else {
            return false;
        };
        *count.get_mut() -= 1;
        *count.get() == 0 && count.remove() == 0
    }
}

impl Unread {
    fn count(&self) -> usize {
        self.stored.len() + self.opened.len() + self.closed.len()
    }

    fn is_empty(&self) -> bool {
        self.count() == 0 && !self.overflowed
    }
}

impl Journal {
    pub fn set_enabled(&self, enabled: bool) {
        let unread = &mut lock(&self.state).unread;
        *unread = enabled.then(|| unread.take().unwrap_or_default());
    }

    pub(super) fn stored(&self, client: IpAddr) {
        self.write(&mut lock(&self.state), |unread| {
            unread.stored.insert(client);
        });
    }

    pub fn opened(&self, connection: ClientConnection) {
        let mut state = lock(&self.state);
        *state.open.entry(connection).or_default() += 1;
        state.abandoned.remove(&connection);
        self.write(&mut state, |unread| {
            unread.closed.remove(&connection);
            unread.opened.insert(connection);
        });
    }

    pub fn closed(&self, connection: ClientConnection) {
        let mut state = lock(&self.state);
        if state.count_out(connection) {
            self.tell_closed(&mut state, connection);
        }
    }

    /// As [`Self::closed`], as the VIP leaves. Whatever made it leave may also have kept our reset
    /// from the client, so the successor must still find the connection in its list.
    pub fn abandoned(&self, connection: ClientConnection, now: Instant) {
        let mut state = lock(&self.state);
        if state.count_out(connection) {
            state.abandoned.insert(connection, now);
        }
    }

    pub fn abandoned_connections(&self) -> Vec<ClientConnection> {
        lock(&self.state).abandoned.keys().copied().collect()
    }

    pub fn forget_abandoned(&self, now: Instant) {
        let mut state = lock(&self.state);
        let old = (state.abandoned).extract_if(.., |_, at| now >= *at + ABANDONED_FOR);
        for (connection, _) in Vec::from_iter(old) {
            self.tell_closed(&mut state, connection);
        }
    }

    pub fn has(&self, connection: &ClientConnection) -> bool {
        lock(&self.state).open.contains_key(connection)
    }

    /// The connections to a VIP that a successor would have to reset.
    pub fn connections(&self) -> Vec<ClientConnection> {
        let state = lock(&self.state);
        state
            .open
            .keys()
            .chain(state.abandoned.keys())
            .copied()
            .collect()
    }

    pub(super) fn take(&self) -> Unread {
        let unread = &mut lock(&self.state).unread;
        unread.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// Resolves once there is a change to take. For one waiter; safe to cancel.
    pub async fn wait(&self) {
        while lock(&self.state)
            .unread
            .as_ref()
            .is_none_or(Unread::is_empty)
        {
            self.written.notified().await;
        }
    }

    /// Even if its opening never was told: a full list may have carried it since.
    fn tell_closed(&self, state: &mut State, connection: ClientConnection) {
        self.write(state, |unread| {
            unread.opened.remove(&connection);
            unread.closed.insert(connection);
        });
    }

    fn write(&self, state: &mut State, change: impl FnOnce(&mut Unread)) {
        let Some(unread) = &mut state.unread else {
            return;
        };
        if unread.is_empty() {
            self.written.notify_one();
        }
        if unread.count() < MAX_CHANGES {
            change(unread);
        } else {
            unread.overflowed = true;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn connection(port: u16) -> ClientConnection {
        ClientConnection {
            client: ([192, 0, 2, 1], port).into(),
            service: ([192, 0, 2, 100], 8443).into(),
        }
    }

    #[test]
    fn only_the_last_change_to_a_connection_is_told() {
        let journal = Journal::default();
        journal.opened(connection(1));
        journal.set_enabled(true);
        journal.closed(connection(1));
        journal.opened(connection(1));
        journal.opened(connection(2));
        journal.closed(connection(2));
        let unread = journal.take();
        assert_eq!(unread.opened, [connection(1)].into());
        assert_eq!(unread.closed, [connection(2)].into());
        assert!(journal.take().is_empty());
    }

    #[test]
    fn a_reused_port_outlives_the_late_close_of_its_first_user() {
        let journal = Journal::default();
        journal.opened(connection(1));
        journal.opened(connection(1));
        journal.closed(connection(1));
        assert_eq!(journal.connections(), [connection(1)]);
    }

    #[test]
    fn an_unread_journal_stops_growing_and_says_so() {
        let journal = Journal::default();
        journal.set_enabled(true);
        (0..=MAX_CHANGES as u32).for_each(|n| journal.stored(n.to_be_bytes().into()));
        let unread = journal.take();
        assert_eq!((unread.count(), unread.overflowed), (MAX_CHANGES, true));
    }
}
