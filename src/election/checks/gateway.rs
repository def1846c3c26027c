//! Whether replies could leave this node's network. Only a comparison with the peers makes that a
//! fault: a cluster may have no gateway, or one that ignores pings.

use std::time::{Duration, Instant};

use crate::model::Gateway;

/// Three looks in a row, and the time between the first two.
const SILENT_AFTER: Duration = Duration::from_millis(1400);

/// Routers drop pings first when they are busy.
const PINGS_LOST_AFTER: Duration = Duration::from_millis(2400);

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
            Gateway::AnswersArp if self.echoed.is_some_and(|at| now < at + PINGS_LOST_AFTER) => {
                Gateway::AnswersPing
            }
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

    pub fn is_worse_than(&self, mut peers: impl Iterator<Item = Gateway>) -> bool {
        match self.state {
            Gateway::NoRoute | Gateway::Silent => peers.any(Gateway::works),
            // ARP is broadcast, and passes where this host's packets may not.
            Gateway::AnswersArp => {
                self.echoed.is_some() && peers.any(|it| it == Gateway::AnswersPing)
            }
            Gateway::AnswersPing | Gateway::Unknown => false,
        }
    }
}
