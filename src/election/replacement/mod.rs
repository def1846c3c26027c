//! Taking the VIP from a holder that runs, but that clients can't reach.

mod grounds;

use std::net::IpAddr;
use std::time::{Duration, Instant};

pub(super) use self::grounds::Suspect;

/// Time for the replaced holder's lease and its last announcements to end.
const AFTERMATH: Duration = Duration::from_secs(5);
const FIRST_BACK_OFF: Duration = Duration::from_secs(60);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(3600);

/// This node holds the VIP in place of another, and advertises a priority that nobody outranks.
#[derive(Debug, Clone, Copy)]
pub(super) struct Replacement {
    pub of: IpAddr,
    /// Another node has exchanged packets with this one since the trouble began.
    pub is_corroborated: bool,
    /// When the other last acted as a holder.
    pub heard: Instant,
    was_port_closed: bool,
}

/// Another node has taken the VIP from this one. That holds off preemption until the cause is
/// found mended, or an operator moves the VIP here.
#[derive(Debug, Clone, Copy)]
pub(super) struct Replaced {
    at: Instant,
    back_off: Duration,
    /// A check has named the cause, so the same check will show when it is mended.
    pub is_explained: bool,
}

impl Replaced {
    pub fn new(now: Instant, before: Option<Self>) -> Self {
        let back_off = match before {
            // One replacement is reported in several ways.
            Some(before) if now < before.at + AFTERMATH => before.back_off,
            Some(before) if now < before.at + LONGEST_BACK_OFF * 2 => {
                (before.back_off * 4).min(LONGEST_BACK_OFF)
            }
            _ => FIRST_BACK_OFF,
        };
        Self {
            at: now,
            back_off,
            is_explained: false,
        }
    }

    pub fn is_recent(&self, now: Instant) -> bool {
        now < self.at + self.back_off
    }

    pub fn is_before(&self, answer: Option<Instant>) -> bool {
        answer > Some(self.at)
    }
}
