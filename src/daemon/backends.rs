//! Keeps what the pool knows of its backends in step with the peers, the state file and the log.

use std::time::{Duration, Instant};

use tracing::info;

use super::state::Daemon;
use crate::model::{Channel, Forwarding, PeerStatus, Role};
use crate::peers::Message;
use crate::pool::{Listing, Surroundings};

/// By then the peers that are running have connected.
const SETTLING: Duration = Duration::from_secs(3);

impl Daemon {
    /// For when the pool, a peer or the time has changed.
    pub(super) fn review_backends(&mut self) {
        let mut peers = self.channel.statuses(&self.config());
        peers.retain(|peer| peer.channel != Channel::Off);
        self.end_stale_overrides(&peers);
        let is_direct = self.api.direct.status().path == Forwarding::Direct;
        let views = |peer: PeerStatus| Some((peer.address, peer.view?.backends));
        let surroundings = Surroundings {
            peers: peers.into_iter().filter_map(views).collect(),
            steers: is_direct && self.role() == Some(Role::Holder),
        };
        self.api.pool.set_surroundings(surroundings, Instant::now());
        self.api.troubles.log();
    }

    fn end_stale_overrides(&mut self, peers: &[PeerStatus]) {
        let (config, pool) = (self.config(), &self.api.pool);
        let is_settling = self.started.elapsed() < SETTLING;
        let listing = |name: &str, was_listed: bool| {
            // A master that we have removed may run on with its old file.
            let counts = |peer: &&PeerStatus| !was_listed || config.node(&peer.name).is_some();
            let mut views = peers.iter().filter(counts).map(|peer| peer.view.as_ref());
            if config.backends.iter().any(|backend| backend.name == name) {
                Listing::Here
            } else if views
                .clone()
                .flatten()
                .any(|view| view.backends.contains_key(name))
            {
                Listing::Elsewhere
            } else if views.all(|view| view.is_some()) {
                Listing::Nowhere
            } else if is_settling {
                Listing::Elsewhere
            } else {
                Listing::NowhereKnown
            }
        };
        let before = self.state_file.removals.clone();
        let ended = self.state_file.removals.review(&pool.overrides(), listing);
        for name in &ended {
            info!("backend {name} has lost its drain state and weight, since it left the config");
            pool.end_override(name, Instant::now());
        }
        if !ended.is_empty() {
            self.channel.broadcast(Message::Overrides(pool.overrides()));
        }
        if !ended.is_empty() || self.state_file.removals != before {
            self.state_file.save(&pool.overrides());
        }
    }
}
