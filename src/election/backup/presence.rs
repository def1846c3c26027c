//! Whether the holder is still there, when the VIP itself can't show it.

use std::net::SocketAddr;
use std::time::Instant;

use super::Backup;
use crate::election::Neighbour;
use crate::election::context::Context;
use crate::election::timing::BEACON_TRUST;
use crate::model::Role;

impl Backup {
    /// This node has just yielded to it, and may have no ARP question left to spare.
    pub fn take_holder_as_present(&mut self, now: Instant) {
        self.holder.sightings.ask_if_due(now);
        self.holder.sightings.on_seen(now);
    }

    /// With a copy of the VIP, the witness dials the holder's own address. That answers whether or
    /// not the node still holds, so something else has to say that it does.
    pub(super) fn still_holds(&self, now: Instant, context: &Context) -> bool {
        let is_advertising =
            self.holder.advertised.is_some() && self.evidence.first_asked.is_none();
        let is_announcing = now < self.last_beacon() + BEACON_TRUST;
        let peer = self.holder().and_then(|holder| context.peers.get(&holder));
        self.holder.channel_closed.is_none()
            && (is_advertising || peer.map_or(is_announcing, |peer| peer.role == Role::Holder))
    }

    /// Where the witness asks, if there is any such place.
    pub(super) fn target(&self, context: &Context) -> Option<SocketAddr> {
        let service = context.settings.service;
        if !context.checks.has_copy {
            return Some(service);
        }
        let can_ask = context.settings.listens_on_own_address || context.settings.shares_port;
        Some(SocketAddr::new(
            self.holder().filter(|_| can_ask)?,
            service.port(),
        ))
    }

    pub(super) fn last_beacon(&self) -> Instant {
        let announced = self.announced.map(|(_, at)| at);
        announced.unwrap_or(self.holder.known_since)
    }

    /// Other nodes may answer for copies of the VIP, so only the holder's word counts.
    pub(super) fn on_sighting(&mut self, now: Instant, from: Neighbour) {
        let is_announcer = self.announced.is_some_and(|(it, _)| it.mac == from.mac);
        if is_announcer || self.holder().is_none_or(|holder| from.node == Some(holder)) {
            self.holder.sightings.on_seen(now);
        }
    }

    pub(super) fn is_present(&self, now: Instant) -> bool {
        let until = self.holder.sightings.present_until();
        until.is_some_and(|until| now < until)
    }

    /// Until then, ARP shows that the holder has the VIP and that its daemon runs.
    pub(super) fn alive_until(&self, context: &Context) -> Option<Instant> {
        let present = self.holder.sightings.present_until()?;
        // A holder that hears nobody announces rarely, and this node knows that it is no better.
        if context.replaced.is_some() && context.is_unheard() {
            return Some(present);
        }
        let peer = self.holder().and_then(|holder| context.peers.get(&holder));
        let is_running = self.holder.channel_closed.is_none()
            && peer.is_none_or(|peer| peer.role == Role::Holder);
        is_running.then(|| present.min(self.last_beacon() + BEACON_TRUST))
    }
}
