//! What the acceptor does for clients that find the relay full: it has greedier ones give way.

use std::time::{Duration, Instant};

use rustix::io::ioctl_fionread;

use super::{Acceptor, reject};
use crate::datapath::relay::client::ClientSocket;
use crate::datapath::relay::context::Context;
use crate::datapath::relay::ending::Rejection;
use crate::datapath::relay::fairness::{Occupant, Place, Shares, Usage};
use crate::datapath::relay::shared::Command;

/// Nobody gives way to a queued client before it has waited this long, since a slot often comes
/// free by itself.
const GRACE: Duration = Duration::from_millis(100);
/// The time between two censuses while clients are queued, and while the relay is merely full.
const WHILE_QUEUED: Duration = Duration::from_millis(250);
const WHILE_FULL: Duration = Duration::from_secs(2);
/// A freed slot may not suit the client, as when its backend is drained.
const MOST_DISPLACED: u8 = 3;
/// The least time between two searches for dead clients that a full relay makes.
const VERIFY_INTERVAL: Duration = Duration::from_secs(30);

impl Acceptor {
    /// Queues a client that got no slot, or keeps it for the next census if it can't be queued.
    pub(super) fn hold(&mut self, mut client: ClientSocket, context: &Context) {
        let (descriptors, ip) = (&context.shared.descriptors, client.address.ip());
        let is_full = self.queue.len() >= context.settings.max_queue;
        if (is_full || client.lacks_resources)
            && let Some(other) = self.queue.make_room_for(ip)
        {
            refuse(other, context);
            client.lacks_resources = !descriptors.bring_down(&mut client.side.socket);
        }
        if self.queue.len() < context.settings.max_queue && !client.lacks_resources {
            self.queue.push(client);
        } else if self.overflow.len() < descriptors.overflow_room() {
            self.overflow.push(client);
        } else if let Some(other) = self.overflow.make_room_for(ip) {
            refuse(other, context);
            self.overflow.push(client);
        } else {
            refuse(client, context);
        }
        self.publish_queue(context);
    }

    pub(super) fn next_census(&self) -> Option<Instant> {
        let earliest = self.census.earliest()?;
        if self.wants_census || !self.overflow.is_empty() {
            return Some(earliest);
        }
        let waited = self.queue.first()?.arrived + GRACE;
        Some(earliest.max(waited).max(self.census.started + WHILE_QUEUED))
    }

    /// Keeps the alarm up while the relay is full and nobody waits.
    pub fn watch_limit(&mut self, context: &Context) {
        if context.now >= self.census.started + WHILE_FULL {
            self.wants_census |= context.shared.pool.decide(|balancer| balancer.is_full());
        }
    }

    pub fn on_census(&mut self, answer: Vec<Occupant>, context: &Context) {
        let Some(occupants) = self.census.on_answer(answer) else {
            return;
        };
        // Slots may have come free meanwhile.
        self.serve_queue(context);
        let mut shares = Shares::new(occupants.iter().copied().filter(|one| !one.is_surplus));
        let overflow = self.overflow.take_all();
        let lacks_resources = overflow.iter().any(|client| client.lacks_resources);
        (context.shared.pressure).note(&shares.all, lacks_resources, context.now);
        if self.queue.len() + overflow.len() > 0 {
            self.look_for_dead_clients(context);
        }

        for Occupant { place, usage, .. } in occupants.iter().filter(|one| one.is_surplus) {
            let leaving = shares.make_room_for(place.client.ip(), *usage);
            give_way(leaving.unwrap_or(*place), None, context);
        }
        for client in self.queue.take_all() {
            let waiting = match context.now >= client.arrived + GRACE {
                true => claim_room(client, &mut shares, context),
                false => Some(client),
            };
            waiting.into_iter().for_each(|one| self.queue.push(one));
        }
        for client in overflow {
            let waiting = match client.lacks_resources || !self.queue.is_empty() {
                true => Some(client),
                false => self.admit(client, context),
            };
            if let Some(client) = waiting.and_then(|one| claim_room(one, &mut shares, context)) {
                refuse(client, context);
            }
        }
        self.publish_queue(context);
        self.census.finish(Instant::now());
    }

    /// Those that wait may be the same clients again, after another node has reset them.
    fn look_for_dead_clients(&mut self, context: &Context) {
        if context.now >= self.next_verification {
            self.next_verification = context.now + VERIFY_INTERVAL;
            context.shared.broadcast(|| Command::VerifyClients);
        }
    }
}

/// Gives the client back if nobody has to give way to it.
fn claim_room(
    mut client: ClientSocket,
    shares: &mut Shares,
    context: &Context,
) -> Option<ClientSocket> {
    let may_displace = client.displaced < MOST_DISPLACED && !client.is_witness();
    let usage = match ioctl_fionread(&client.side.socket) {
        Ok(1..) => Usage::Used,
        _ if context.now < client.arrived + GRACE => Usage::Unproven,
        _ => Usage::Silent,
    };
    let room = may_displace.then(|| shares.make_room_for(client.address.ip(), usage));
    let Some(place) = room.flatten() else {
        return Some(client);
    };
    client.displaced += 1;
    give_way(place, Some(client), context);
    None
}

fn give_way(place: Place, newcomer: Option<ClientSocket>, context: &Context) {
    context.shared.workers[place.worker].send(Command::GiveWay(place, newcomer));
}

fn refuse(client: ClientSocket, context: &Context) {
    let why = match client.lacks_resources {
        true => Rejection::OutOfResources,
        false => Rejection::QueueFull,
    };
    reject(client, why, context);
}
