//! The peer channel, as far as the election hears of it.

use std::time::Duration;

use kubeha_lb::election::Event;
use kubeha_lb::model::Parting;

use super::{Lan, address, ms};

const CHANNEL_TIMEOUT: Duration = ms(3000);

impl Lan {
    /// Sends the node's view to each peer that lacks it, and times out channels from it.
    pub(super) fn publish(&mut self, node: usize) {
        let view = self.nodes[node]
            .view()
            .filter(|_| self.nodes[node].is_running());
        for peer in self.all() {
            if peer == node || self.nodes[peer].election.is_none() {
                continue;
            }
            let view = view.as_ref().filter(|_| self.channel_passes(node, peer));
            if view.is_some() {
                self.hear_members(peer, node);
            }
            match (view, &mut self.nodes[peer].channels[node]) {
                (Some(view), Some((told, heard))) if told == view => *heard = self.now,
                (Some(view), known) => {
                    *known = Some((view.clone(), self.now));
                    let event = Event::PeerSpoke(address(node), view.clone());
                    self.send(peer, ms(1) + self.nodes[node].queue, event);
                }
                (None, Some((_, heard))) if self.now > *heard + CHANNEL_TIMEOUT => {
                    self.close_channel(node, peer, Parting::Silence);
                }
                (None, _) => {}
            }
        }
    }

    pub fn close_channel(&mut self, node: usize, peer: usize, parting: Parting) {
        if self.nodes[peer]
            .channels
            .get_mut(node)
            .and_then(Option::take)
            .is_some()
        {
            self.lose_member(peer, node);
            self.send(peer, ms(1), Event::PeerLost(address(node), parting));
        }
    }

    /// A node calls those that it lists or has a lead to, and accepts any caller that has the secret.
    pub(super) fn channel_passes(&self, a: usize, b: usize) -> bool {
        let is_open =
            |from: usize, to: usize| self.carries_ip(from, to) && !self.blocked[from][to].channel;
        let lists = |node: usize, other: usize| {
            let state = &self.nodes[node];
            let mut nodes = state.config.nodes.iter();
            nodes.any(|listed| listed.address.0 == address(other))
                || state.members.leads.contains(&other)
        };
        is_open(a, b) && is_open(b, a) && (lists(a, b) || lists(b, a))
    }
}
