//! Whether replies could leave this node's network. Only a comparison with the peers makes that a
//! fault: a cluster may have no gateway, or one that ignores pings.

use std::time::{Duration, Instant};

use crate::model::Gateway;

/// Three looks in a row, and the time between the first two.
const SILENT_AFTER: Duration = Duration::from_millis(1400);

#[derive(Debug, Default)]
pub struct GatewayCheck {
    pub state: Gateway,
    /// When the route appeared, or the last answer came.
    heard: Option<Instant>,
    echoed: Option<Instant>,
    has_worked: bool,
    /// When the last probe was sent.
    pub asked: Option<Instant>,
}

impl GatewayCheck {
    /// `finding` covers only the time since the last one.
    pub fn on_finding(&mut self, now: Instant, finding: Gateway) {
        let is_recent = |at: Instant| now < at + SILENT_AFTER;
        match finding {
            Gateway::AnswersPing => (self.heard, self.echoed) = (Some(now), Some(now)),
            Gateway::AnswersArp => self.heard = Some(now),
            Gateway::NoRoute => self.heard = None,
            Gateway::Silent | Gateway::Unknown => {}
        }
        self.state = match finding {
            Gateway::AnswersArp if self.echoed.is_some_and(is_recent) => Gateway::AnswersPing,
            Gateway::Silent if is_recent(*self.heard.get_or_insert(now)) => self.state,
            finding => finding,
        };
        self.has_worked |= self.state.works();
        self.asked = Some(now);
    }

    /// After a pause, the answers that were not asked for are not missed.
    pub fn on_pause(&mut self, now: Instant) {
        self.heard = self.heard.map(|_| now);
    }

    /// A gateway that an operator has removed on purpose is no longer missed.
    pub fn forget_past(&mut self) {
        self.has_worked = self.state.works();
        self.echoed.take_if(|_| self.state != Gateway::AnswersPing);
    }

    /// It worked earlier, and now it doesn't.
    pub fn is_lost(&self) -> bool {
        self.has_worked && matches!(self.state, Gateway::Silent | Gateway::NoRoute)
    }

    pub fn has_lost_ping(&self) -> bool {
        self.echoed.is_some() && self.state != Gateway::AnswersPing
    }

    pub fn is_worse_than(&self, peers: impl Iterator<Item = Gateway> + Clone) -> bool {
        let working = peers.clone().filter(|peer| peer.works()).count();
        match self.state {
            // One node with a gateway among several without is a design, and not a fault.
            Gateway::NoRoute if !self.has_worked => working * 2 > peers.count(),
            Gateway::NoRoute | Gateway::Silent => working > 0,
            // ARP is broadcast, and passes where this host's packets may not.
            Gateway::AnswersArp => {
                self.echoed.is_some() && peers.into_iter().any(|it| it == Gateway::AnswersPing)
            }
            Gateway::AnswersPing | Gateway::Unknown => false,
        }
    }
}
