//! Whether this node has been cut off from the others.
//!
//! Such a node holds the VIP on its own side, where there are no clients and no etcd quorum. By
//! rank alone it could win on its return, and cut every watch on the side that kept working.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use crate::model::Parting;

/// The channel may come back before the two holders have heard each other.
const AFTERMATH: Duration = Duration::from_secs(2);
/// With one peer, nothing says which of the two was cut off.
const FEWEST_LOST: usize = 2;

#[derive(Debug, Default)]
pub(super) struct Isolation {
    /// Peers that fell silent. One that closed its channel or said goodbye could still be reached.
    silent: BTreeSet<IpAddr>,
    is_cut_off: bool,
    was_cut_off_until: Option<Instant>,
}

impl Isolation {
    pub fn on_peer_lost(&mut self, address: IpAddr, parting: Parting, has_other_peers: bool) {
        let is_silent = parting == Parting::Silence;
        if is_silent {
            self.silent.insert(address);
        }
        self.is_cut_off = !has_other_peers && is_silent && self.silent.len() >= FEWEST_LOST;
    }

    pub fn on_peer_spoke(&mut self, now: Instant, address: IpAddr) {
        self.silent.remove(&address);
        if std::mem::take(&mut self.is_cut_off) {
            self.was_cut_off_until = Some(now + AFTERMATH);
        }
    }

    /// Members that were switched off and forgotten say nothing about this node's network.
    pub fn keep_only(&mut self, nodes: &[IpAddr]) {
        self.silent.retain(|address| nodes.contains(address));
    }

    pub fn applies(&self, now: Instant) -> bool {
        self.is_cut_off || self.was_cut_off_until.is_some_and(|until| now < until)
    }
}
