//! What waits to be sent to one peer: urgent messages first, and long ones in pieces.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};

use tokio::sync::Notify;

use super::{Message, wire};
use crate::model::{ClientUpdate, DirectMessage};
use crate::sync::lock;

/// An urgent message waits for at most one piece, and for the sockets' buffers.
const ENTRIES_PER_PIECE: usize = 256;
/// The most stick entries and client connections that wait for one peer.
const MAX_BACKLOG: usize = 400_000;
/// A message counts for at most a quarter of the backlog, so a table of any size gets through.
const WEIGHTS: (usize, usize) = (8, MAX_BACKLOG / 4);
/// The three tables of each of sixteen other ports together count for less than one of the API's.
const HEAVIEST_FOR_PORT: usize = 2000;
const MAX_URGENT: usize = 1024;

#[derive(Default)]
pub struct Outbox {
    queues: Mutex<Queues>,
    pushed: Notify,
    overflowed: Notify,
}

#[derive(Default)]
struct Queues {
    urgent: VecDeque<Arc<Message>>,
    bulk: VecDeque<Arc<Message>>,
    /// The entries of the first bulk message that have gone out.
    sent: usize,
    backlog: usize,
    has_overflowed: bool,
}

/// The entries in a bulk message. `None` for an urgent one.
fn entries(message: &Message) -> Option<usize> {
    match message {
        Message::StickEntries(entries) => Some(entries.len()),
        Message::Clients(update) | Message::Direct(DirectMessage::Clients(update)) => {
            Some(update.opened.len() + update.closed.len())
        }
        Message::ForPort(_, message) => entries(message),
        _ => None,
    }
}

fn weight(message: &Message, entries: usize) -> usize {
    match message {
        Message::ForPort(..) => entries.clamp(WEIGHTS.0, HEAVIEST_FOR_PORT),
        _ => entries.clamp(WEIGHTS.0, WEIGHTS.1),
    }
}

impl Outbox {
    fn queues(&self) -> MutexGuard<'_, Queues> {
        lock(&self.queues)
    }

    /// Returns false if the peer has fallen too far behind, and will be disconnected.
    pub fn push(&self, message: Arc<Message>) -> bool {
        let mut queues = self.queues();
        match entries(&message) {
            Some(entries) => {
                queues.backlog += weight(&message, entries);
                queues.bulk.push_back(message);
            }
            None => queues.urgent.push_back(message),
        }
        if queues.has_overflowed || queues.backlog > MAX_BACKLOG || queues.urgent.len() > MAX_URGENT
        {
            *queues = Queues {
                has_overflowed: true,
                ..Queues::default()
            };
            self.overflowed.notify_one();
            return false;
        }
        self.pushed.notify_one();
        true
    }

    pub async fn overflow(&self) {
        self.overflowed.notified().await;
    }

    /// The next frame to write. Cancelling this loses nothing.
    pub async fn next(&self) -> Vec<u8> {
        loop {
            if let Some(frame) = self.queues().pop() {
                return frame;
            }
            self.pushed.notified().await;
        }
    }
}

impl Queues {
    fn pop(&mut self) -> Option<Vec<u8>> {
        if let Some(message) = self.urgent.pop_front() {
            return Some(wire::encode_message(&message));
        }
        let message = self.bulk.front()?;
        let (start, end) = (self.sent, self.sent + ENTRIES_PER_PIECE);
        let frame = encode_piece(message, start, end);
        let total = entries(message).unwrap_or(0);
        self.sent = end;
        if end >= total {
            self.backlog -= weight(message, total);
            self.bulk.pop_front();
            self.sent = 0;
        }
        Some(frame)
    }
}

fn encode_piece(message: &Message, start: usize, end: usize) -> Vec<u8> {
    let clients = |kind, update: &ClientUpdate| {
        let opened = piece(&update.opened, 0, start, end);
        let closed = piece(&update.closed, update.opened.len(), start, end);
        wire::encode_clients(kind, update.replace && start == 0, opened, closed)
    };
    match message {
        Message::StickEntries(entries) => wire::encode_stick_entries(piece(entries, 0, start, end)),
        Message::Clients(update) => clients(wire::CLIENTS, update),
        Message::Direct(DirectMessage::Clients(update)) => clients(wire::DIRECT_CLIENTS, update),
        Message::ForPort(port, message) => {
            wire::for_port(*port, &encode_piece(message, start, end))
        }
        other => wire::encode_message(other),
    }
}

/// Those of `items` that fall in `start..end`, when the first is numbered `first`.
fn piece<T>(items: &[T], first: usize, start: usize, end: usize) -> &[T] {
    let index = |position: usize| position.saturating_sub(first).min(items.len());
    &items[index(start)..index(end)]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::ClientConnection;

    /// Otherwise each new connection would overflow at once, and the channel never come up.
    #[test]
    fn the_full_tables_of_every_port_fit_beside_the_apis() {
        let address = ([192, 0, 2, 1], 1).into();
        let connection = ClientConnection {
            client: address,
            service: address,
        };
        let table = Message::Clients(ClientUpdate {
            opened: vec![connection; WEIGHTS.1],
            ..ClientUpdate::default()
        });
        let of_port = Arc::new(Message::ForPort(443, table.clone().into()));
        let (outbox, of_api) = (Outbox::default(), Arc::new(table));
        assert!((0..3).all(|_| outbox.push(of_api.clone())));
        assert!((0..3 * 16).all(|_| outbox.push(of_port.clone())));
        assert!(
            !(0..3).all(|_| outbox.push(of_port.clone())),
            "it has a bound"
        );
    }
}
