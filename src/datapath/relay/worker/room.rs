//! A worker's part in making room when the relay is full.

use std::sync::atomic::Ordering::Relaxed;

use super::Worker;
use crate::datapath::relay::client::ClientSocket;
use crate::datapath::relay::ending::{Ending, Rejection};
use crate::datapath::relay::fairness::Place;
use crate::datapath::relay::shared::Command;
use crate::pool::{Balancer, Choice};

impl Worker {
    pub(super) fn answer_census(&mut self) {
        let (worker, now) = (self.index, self.context.now);
        let occupants = self.connections.iter_mut().filter_map(|(slot, one)| {
            let client = one.client.address;
            one.describe(
                Place {
                    worker,
                    slot,
                    client,
                },
                now,
            )
        });
        self.context.shared.workers[0].send(Command::Occupants(occupants.collect()));
    }

    /// The newcomer is served here and at once, or the greedy client's next connection would get
    /// the slot and the descriptors.
    pub(super) fn give_way(&mut self, place: Place, newcomer: Option<ClientSocket>) {
        let (kind, now) = (newcomer.as_ref().map(|one| one.kind), self.context.now);
        let occupant = self.connections.get(place.slot);
        let choice = if occupant.is_some_and(|one| one.client.address == place.client) {
            let admit = |balancer: &mut Balancer| Some(balancer.admit_in_place(kind?, now));
            let ending = Ending::Rejected(Rejection::GaveWay);
            self.remove(place.slot)
                .end_then(ending, &self.context, admit)
        } else {
            let admit = |balancer: &mut Balancer| Some(balancer.admit(kind?, now));
            self.context.shared.pool.decide(admit)
        };
        let Some(mut client) = newcomer else {
            return;
        };
        let shared = &self.context.shared;
        // If this fails, so does the dial, which returns the client.
        shared.descriptors.bring_down(&mut client.side.socket);
        client.lacks_resources = false;
        match choice {
            Some(Choice::Backend(target)) => {
                self.mailbox().connections.fetch_add(1, Relaxed);
                self.serve(client, target);
            }
            _ => shared.workers[0].send(Command::Return(client)),
        }
    }
}
