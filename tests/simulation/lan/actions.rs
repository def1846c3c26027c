//! What the kernel and the wire make of the election's actions.

use std::net::SocketAddr;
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
            Action::Advertise(..) if self.nodes[node].faults.drops_output => {
                return Some(Event::AdvertForbidden);
            }
            Action::Advertise(advert, recipients) => self.advertise(node, &advert, &recipients),
            Action::Announce => self.announce(node),
            Action::ArpProbe => self.arp_probe(node),
            Action::Witness(target) => self.witness(node, target),
            Action::WitnessNode(target) => {
                let (to, results) = self.dial(node, target);
                for (step, &result) in (1..).zip(results) {
                    let delay = (ms(1) + self.nodes[to].queue + self.nodes[node].queue) * step;
                    self.send(node, delay, Event::NodeProbed(target.ip(), result));
                }
            }
            Action::CheckRoutes => return Some(Event::RoutesChecked(self.routes(node))),
            Action::ReportReachability => self.nodes[node].has_news = true,
            Action::CheckInterface => {
                self.nodes[node].arp_nodes = self.election(node).nodes().to_vec();
                let is_usable = !self.nodes[node].is_link_down;
                return Some(Event::InterfaceChecked {
                    is_usable,
                    is_shaped: self.nodes[node].is_shaped,
                });
            }
            Action::AskToTakeOver(peer) => {
                if self.channel_passes(node, index(peer)) {
                    let from = address(node);
                    self.send(
                        index(peer),
                        ms(1) + self.nodes[node].queue,
                        Event::TakeOver { from },
                    );
                }
            }
            Action::ReportAdvertRejected(from, why) => {
                self.nodes[node].rejected = Some((index(from), why));
            }
            Action::Dial(lead) => self.follow_lead(node, lead),
            Action::Introduce => self.introduce(node),
            Action::ReportAdvertAccepted
            | Action::ReportBackOffOver
            | Action::ReportHandoverFailed(_)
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
            let by_multicast =
                other != node && self.shares_link(node, other) && !self.drops_multicast;
            let is_addressed = match recipients {
                Recipients::Multicast => by_multicast,
                Recipients::Unicast(nodes) => nodes.contains(&address(other)),
                Recipients::Both(nodes) => by_multicast || nodes.contains(&address(other)),
            };
            let is_open = self.carries_ip(node, other) && !self.blocked[node][other].vrrp;
            if is_addressed && is_open && self.passes(node, other) {
                self.send_datagram(
                    node,
                    other,
                    Event::Advert(address(node), Ok(advert.clone())),
                );
            }
        }
    }

    fn announce(&mut self, node: usize) {
        let is_empty_claim = self.nodes[node].was_last_lease_refused;
        assert!(
            !is_empty_claim,
            "node {node} announced a VIP that it was refused"
        );
        self.nodes[node].announcements.push(self.now);
        if !self.nodes[node].faults.is_off_link {
            self.clients_cache = Some(node);
        }
        for other in self.all() {
            if other != node && self.shares_link(node, other) && self.passes(node, other) {
                self.nodes[other].arp_cache = Some(node);
                self.send_arp(node, other, true);
            }
        }
    }

    fn arp_probe(&mut self, node: usize) {
        self.nodes[node].has_forgotten_macs = false;
        for other in self.all() {
            if self.answers_arp(other, node) {
                self.send_arp(other, node, false);
            }
        }
    }

    fn answers_arp(&mut self, node: usize, asker: usize) -> bool {
        let has_vip = self.has_vip(node) || self.nodes[node].faults.answers_for_copy;
        has_vip && node != asker && self.shares_link(node, asker) && self.round_trip(asker, node)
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
            sender,
            to,
            Event::Arp {
                from,
                is_announcement,
            },
        );
    }

    /// The node that a probe goes to, and what it finds.
    pub(super) fn dial(
        &mut self,
        node: usize,
        target: SocketAddr,
    ) -> (usize, &'static [ProbeResult]) {
        assert_eq!(target.port(), self.nodes[node].config.port);
        if target.ip() != VIP {
            return (index(target.ip()), self.probe(node, index(target.ip())));
        }
        if self.has_vip(node) || self.nodes[node].faults.has_copy {
            return (node, self.probe(node, node));
        }
        // A stale entry is kept for the whole run, which is longer than any kernel keeps one.
        if self.nodes[node]
            .arp_cache
            .is_none_or(|cached| cached == node)
        {
            self.nodes[node].arp_cache = self.all().find(|&other| self.answers_arp(other, node));
        }
        let cached = match self.nodes[node].faults.is_off_link {
            true => self.clients_cache,
            false => self.nodes[node].arp_cache,
        };
        let accepts = |&to: &usize| {
            let faults = self.nodes[to].faults;
            (self.has_vip(to) || faults.has_copy) && faults.accepts_at_vip()
        };
        match cached.filter(accepts) {
            Some(to) => (to, self.probe(node, to)),
            None => (node, &[]),
        }
    }

    fn witness(&mut self, node: usize, target: SocketAddr) {
        if self.bug == Some(Bug::NeverAsksTheWitness) {
            return;
        }
        let (to, results) = self.dial(node, target);
        let mut delay = Duration::ZERO;
        for &result in results {
            let is_misread =
                self.bug == Some(Bug::TakesHandshakeForService) && result == ProbeResult::Connected;
            let result = if is_misread {
                ProbeResult::Served
            } else {
                result
            };
            delay += self.latency() + self.latency() + self.nodes[to].queue;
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
        let is_remote = from != to;
        let is_open = self.carries_ip(from, to)
            && self.carries_ip(to, from)
            && !self.blocked[from][to].service
            && !self.nodes[to].faults.drops_service_port;
        if is_remote && !(is_open && self.round_trip(from, to)) {
            return &[];
        }
        let is_answer_lost = self.slow_backends || (is_remote && !self.round_trip(from, to));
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
