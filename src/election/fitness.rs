//! Whether this node is able to hold the VIP. One that is not has the role `fault`.

use std::time::{Duration, Instant};

/// The time before another try, after the kernel has refused the VIP.
const BACK_OFF: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FaultCause {
    LinkDown,
    RelayStalled,
    KernelRefused,
}

#[derive(Debug, Default)]
pub(super) struct Fitness {
    pub is_link_down: bool,
    pub is_relay_stalled: bool,
    back_off_until: Option<Instant>,
}

impl Fitness {
    /// The link comes first, since the kernel also refuses an address on a link that has gone.
    pub fn fault(&self) -> Option<FaultCause> {
        if self.is_link_down {
            Some(FaultCause::LinkDown)
        } else if self.is_relay_stalled {
            Some(FaultCause::RelayStalled)
        } else {
            self.back_off_until.map(|_| FaultCause::KernelRefused)
        }
    }

    pub fn back_off(&mut self, now: Instant) {
        self.back_off_until = Some(now + BACK_OFF);
    }

    /// Returns whether a back-off has just ended.
    pub fn end_back_off_if_due(&mut self, now: Instant) -> bool {
        self.back_off_until.take_if(|until| now >= *until).is_some()
    }
}
