//! What a backup tells the others of the holder.

use std::time::{Duration, Instant};

use super::Backup;
use crate::election::context::Context;
use crate::election::timing::{BEACON_TRUST, FAST_PROBE};
use crate::model::{Capacity, VipAnswer};

/// A probe that is unanswered this long is no longer a good answer, and this long a bad one.
const DOUBTFUL_AFTER: Duration = Duration::from_millis(150);
const BAD_AFTER: Duration = Duration::from_secs(1);
/// A new holder has announced three times by then.
const UNANNOUNCED_AFTER: Duration = Duration::from_millis(1500);

impl Backup {
    /// What this node's probes of the VIP get.
    pub fn answer(&self, now: Instant, context: &Context) -> VipAnswer {
        let (vip, me) = (&self.holder.vip, context.settings.me.address);
        let should_be_served = context.checks.ports.serves_since(now, me).is_some()
            || (context.settings.backends_speak_tls && context.capacity == Some(Capacity::Ready));
        match vip.has_failed_for(now, BAD_AFTER) {
            _ if self.is_silent(now) => VipAnswer::Silent,
            true if should_be_served => VipAnswer::Unserved,
            _ if vip.answered.is_none() || vip.has_failed_for(now, DOUBTFUL_AFTER) => {
                VipAnswer::Unknown
            }
            _ if vip.queueing().is_zero() => VipAnswer::Served,
            _ => VipAnswer::Slow,
        }
    }

    /// When the probes began to go unanswered.
    pub fn unanswered_since(&self) -> Option<Instant> {
        self.holder.vip.unanswered_since
    }

    pub fn is_in_doubt(&self, now: Instant) -> bool {
        let span = match self.evidence.first_asked {
            Some(_) => FAST_PROBE,
            None => DOUBTFUL_AFTER,
        };
        self.holder.vip.has_failed_for(now, span)
    }

    pub fn is_unserved(&self, now: Instant) -> bool {
        self.is_in_doubt(now) && self.holder.vip.connects(now)
    }

    pub fn queueing(&self) -> Duration {
        self.holder.vip.queueing()
    }

    pub fn hears_holder(&self, now: Instant) -> Option<bool> {
        let since = self.holder.address.map(|_| self.holder.known_since)?;
        match self.announced.filter(|(_, at)| *at >= since) {
            Some((_, at)) => Some(now < at + BEACON_TRUST * 2),
            None => (now >= since + UNANNOUNCED_AFTER + self.queueing()).then_some(false),
        }
    }

    pub(super) fn is_silent(&self, now: Instant) -> bool {
        self.holder.vip.has_failed_for(now, BAD_AFTER) && !self.holder.vip.connects(now)
    }
}
