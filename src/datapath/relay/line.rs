//! Clients that wait, in order of arrival. No address can keep the others out of it.

use std::collections::VecDeque;
use std::net::IpAddr;

use super::client::ClientSocket;
use super::fairness::Tally;

#[derive(Default)]
pub(super) struct Line {
    clients: VecDeque<ClientSocket>,
    tally: Tally,
}

impl Line {
    pub fn len(&self) -> usize {
        self.clients.len()
    }

    pub fn is_empty(&self) -> bool {
        self.clients.is_empty()
    }

    pub fn first(&self) -> Option<&ClientSocket> {
        self.clients.front()
    }

    pub fn push(&mut self, client: ClientSocket) {
        self.tally.add(client.address.ip(), 1);
        self.clients.push_back(client);
    }

    pub fn put_back(&mut self, client: ClientSocket) {
        self.tally.add(client.address.ip(), 1);
        self.clients.push_front(client);
    }

    pub fn take_first(&mut self) -> Option<ClientSocket> {
        self.remove(0)
    }

    pub fn take_all(&mut self) -> VecDeque<ClientSocket> {
        std::mem::take(self).clients
    }

    /// Removes the latest client of an address that has more of the line than `newcomer`.
    pub fn make_room_for(&mut self, newcomer: IpAddr) -> Option<ClientSocket> {
        let greedy = self.tally.greedier_than(newcomer)?;
        let is_greedy = |client: &ClientSocket| client.address.ip() == greedy;
        self.remove(self.clients.iter().rposition(is_greedy)?)
    }

    fn remove(&mut self, index: usize) -> Option<ClientSocket> {
        let client = self.clients.remove(index)?;
        self.tally.remove_one(client.address.ip());
        Some(client)
    }
}
