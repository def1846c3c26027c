//! What may be wrong with a host whose daemon runs, and what a client would then find.

use kubeha_lb::election::Routes;
use kubeha_lb::model::{Capacity, Gateway};

use super::{Bug, Lan};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Faults {
    pub drops_input: bool,
    pub drops_output: bool,
    pub drops_service_port: bool,
    /// Only packets for the VIP are dropped, so no probe of its own address shows it.
    pub drops_vip: bool,
    /// Not even ARP arrives.
    pub receives_nothing: bool,
    pub lacks_route: bool,
    pub lacks_gateway: bool,
    /// Its interface is on another network, from which its own address is routed.
    pub is_off_link: bool,
    /// The VIP is on `lo` too.
    pub has_copy: bool,
    /// Its kernel answers ARP for that copy.
    pub answers_for_copy: bool,
}

impl Faults {
    pub fn accepts_at_vip(self) -> bool {
        !(self.drops_vip || self.is_off_link)
    }

    fn is_deaf_or_mute(self) -> bool {
        self.drops_input || self.drops_output || self.receives_nothing
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Router {
    #[default]
    Absent,
    AnswersPing,
    IgnoresPing,
}

impl Lan {
    /// Whether a client would be served, if that node had the VIP.
    pub fn could_serve(&self, node: usize) -> bool {
        let (state, faults) = (&self.nodes[node], self.nodes[node].faults);
        let is_routed =
            self.router == Router::Absent || !(faults.lacks_route || faults.lacks_gateway);
        state.is_running()
            && state.capacity > Capacity::None
            && faults.accepts_at_vip()
            && !(faults.is_deaf_or_mute() || faults.drops_service_port)
            && is_routed
    }

    pub fn serves_clients(&self) -> bool {
        let serves = |node: usize| self.has_vip(node) && self.could_serve(node);
        self.clients_cache.is_some_and(serves)
    }

    pub(super) fn carries_ip(&self, from: usize, to: usize) -> bool {
        !self.is_cut(from, to)
            && !self.nodes[from].faults.drops_output
            && !self.nodes[to].faults.drops_input
    }

    pub(super) fn shares_link(&self, a: usize, b: usize) -> bool {
        !self.nodes[a].faults.is_off_link && !self.nodes[b].faults.is_off_link
    }

    pub(super) fn routes(&mut self, node: usize) -> Routes {
        let faults = self.nodes[node].faults;
        let is_lost = self.random.f64() < self.weather.loss * 2.0;
        let gateway = match self.router {
            Router::Absent => Gateway::NoRoute,
            _ if faults.lacks_route && self.bug != Some(Bug::MissesALostRoute) => Gateway::NoRoute,
            _ if faults.lacks_gateway || faults.receives_nothing || is_lost => Gateway::Silent,
            Router::AnswersPing if !faults.is_deaf_or_mute() => Gateway::AnswersPing,
            Router::AnswersPing | Router::IgnoresPing => Gateway::AnswersArp,
        };
        let sees_copy = faults.has_copy && self.bug != Some(Bug::MissesACopyOfTheVip);
        Routes {
            is_vip_local: sees_copy || self.has_vip(node),
            is_in_subnet: Some(!faults.is_off_link),
            gateway,
        }
    }
}
