//! What the kernel and the wire make of the election's actions.

use std::time::Duration;

use kubeha_lb::election::{Action, Event, Neighbour, ProbeResult, Recipients};
use kubeha_lb::model::{Advert, Capacity};

use super::config::VIP;
use super::{Bug, LONGEST_LEASE, Lan, Node, address, index, ms};

impl Lan {
    /// Returns the action's outcome, if it has one.
    pub(super) fn act(&mut self, node: usize, action: Action) -> Option<Event> {
        match action {
            Action::Lease => return self.lease(node),
            Action::Release => self.nodes[node].lease_until = None,
            Action::Advertise(advert, recipients) => self.advertise(node, &advert, &recipients),
            Action::Announce => self.announce(node),
            Action::ArpProbe => self.arp_probe(node),
            Action::Witness(service) => {
                assert_eq!(service, (VIP, self.nodes[node].config.port).into());
                self.witness(node);
            }
            Action::WitnessNode(target) => {
                for (step, &result) in (1..).zip(self.probe(node, index(target.ip()))) {
                    self.send(node, ms(step), Event::NodeProbed(target.ip(), result));
                }
            }
            Action::CheckInterface => {
                self.nodes[node].arp_nodes = self.election(node).nodes().to_vec();
                let is_usable = !self.nodes[node].is_link_down;
                return Some(Event::InterfaceChecked { is_usable });
            }
            Action::AskToTakeOver(peer) => {
                if self.channel_passes(node, index(peer)) {
                    let from = address(node);
                    self.send(index(peer), ms(1), Event::TakeOver { from });
                }
            }
            Action::ReportAdvertRejected(from, why) => {
                self.nodes[node].rejected = Some((index(from), why));
            }
            Action::ReportAdvertAccepted
            | Action::ReportBackOffOver
            | Action::ReportHandoverFailed
            | Action::ReportContestWon => {}
        }
        None
    }

    fn lease(&mut self, node: usize) -> Option<Event> {
        let state = &mut self.nodes[node];
        state.was_last_lease_refused = state.refuses_lease;
        if state.refuses_lease {
            return Some(Event::LeaseRefused { vips: 1 });
        }
        state.lease_until = Some(self.now + LONGEST_LEASE);
        None
    }

    fn advertise(&mut self, node: usize, advert: &Advert, recipients: &Recipients) {
        let is_empty_claim = advert.priority > 0 && self.nodes[node].was_last_lease_refused;
        assert!(
            !is_empty_claim,
            "node {node} advertised a VIP that it was refused"
        );
        for other in self.all() {
            let is_addressed = match recipients {
                Recipients::Multicast => other != node,
                Recipients::Unicast(nodes) => nodes.contains(&address(other)),
            };
            if is_addressed && !self.blocked[node][other].vrrp && self.passes(node, other) {
                self.send_datagram(other, Event::Advert(address(node), Ok(advert.clone())));
            }
        }
    }

    fn announce(&mut self, node: usize) {
        let is_empty_claim = self.nodes[node].was_last_lease_refused;
        assert!(
            !is_empty_claim,
            "node {node} announced a VIP that it was refused"
        );
        for other in self.all() {
            // It goes out in two forms.
            if other != node && (self.passes(node, other) || self.passes(node, other)) {
                self.nodes[other].arp_cache = Some(node);
                self.send_arp(node, other, true);
            }
        }
    }

    fn arp_probe(&mut self, node: usize) {
        self.nodes[node].has_forgotten_macs = false;
        for other in self.all() {
            if other != node && self.has_vip(other) && self.round_trip(node, other) {
                self.send_arp(other, node, false);
            }
        }
    }

    fn send_arp(&mut self, sender: usize, to: usize, is_announcement: bool) {
        let receiver = &self.nodes[to];
        let is_known =
            !receiver.has_forgotten_macs && receiver.arp_nodes.contains(&address(sender));
        let from = Neighbour {
            mac: [sender as u8; 6],
            node: is_known.then_some(address(sender)),
        };
        self.send_datagram(
            to,
            Event::Arp {
                from,
                is_announcement,
            },
        );
    }

    fn witness(&mut self, node: usize) {
        if self.bug == Some(Bug::NeverAsksTheWitness) {
            return;
        }
        // A stale entry is kept for the whole run, which is longer than any kernel keeps one.
        if self.nodes[node]
            .arp_cache
            .is_none_or(|cached| cached == node)
        {
            let answering = self
                .holders()
                .into_iter()
                .find(|&holder| holder != node && self.round_trip(node, holder));
            self.nodes[node].arp_cache = answering;
        }
        let Some(target) = self.nodes[node]
            .arp_cache
            .filter(|&target| self.has_vip(target))
        else {
            return;
        };
        let mut delay = Duration::ZERO;
        for &result in self.probe(node, target) {
            let is_misread =
                self.bug == Some(Bug::TakesHandshakeForService) && result == ProbeResult::Connected;
            let result = if is_misread {
                ProbeResult::Served
            } else {
                result
            };
            delay += self.latency() + self.latency();
            self.send(
                node,
                delay,
                Event::VipProbed {
                    asked: self.now,
                    result,
                },
            );
        }
    }

    fn probe(&mut self, from: usize, to: usize) -> &'static [ProbeResult] {
        if self.blocked[from][to].service || !self.round_trip(from, to) {
            return &[];
        }
        let is_answer_lost = self.slow_backends || !self.round_trip(from, to);
        match &self.nodes[to] {
            Node { election: None, .. } => &[ProbeResult::Refused],
            target if target.is_frozen() || is_answer_lost => &[ProbeResult::Connected],
            Node {
                capacity: Capacity::None,
                ..
            } => &[ProbeResult::Connected, ProbeResult::Closed],
            _ => &[ProbeResult::Connected, ProbeResult::Served],
        }
    }
}
