//! When a backup probes, and when it claims.

use std::time::{Duration, Instant};

use super::{Backup, Span};
use crate::election::checks::VipCheck;
use crate::election::context::Context;
use crate::election::replacement::{Replacement, Suspect};
use crate::election::settings::OWNER_PRIORITY;
use crate::election::timing::{
    BEACON, BEACON_TRUST, FAST_PROBE, NO_BACKEND_PATIENCE, SILENCE_PATIENCE, SLOW_PROBE,
};
use crate::election::{Action, Reason};
use crate::model::{Capacity, Impairment, Role};

/// Grounds may appear because this node has just been mended, so two more probes have to fail.
const LAST_PROBES: Duration = Duration::from_millis(300);

/// A backup's decision to take the VIP.
pub(in crate::election) struct Claim {
    pub reason: Reason,
    pub replacement: Option<Replacement>,
    /// The holder is still there, and its silence may be this node's own fault.
    pub is_tentative: bool,
}

impl From<Reason> for Claim {
    fn from(reason: Reason) -> Self {
        Self {
            reason,
            replacement: None,
            is_tentative: false,
        }
    }
}

impl Backup {
    pub fn deadline(&self, context: &Context) -> Instant {
        let probe = self.next_probe.min(self.holder.vip.next_probe);
        let probe = probe.min(self.holder.replace_at.unwrap_or(probe));
        self.next_claim(context)
            .map_or(probe, |(at, _)| probe.min(at))
    }

    pub(super) fn on_timer(
        &mut self,
        now: Instant,
        context: &Context,
        out: &mut Vec<Action>,
    ) -> Option<Claim> {
        let is_witness_due = now >= self.next_probe;
        if is_witness_due {
            self.evidence.first_asked.get_or_insert(now);
        }
        if let Some((_, reason)) = self.next_claim(context).filter(|(at, _)| now >= *at) {
            let is_tentative = reason == Reason::NobodyAnswered && self.is_present(now);
            return Some(Claim {
                is_tentative,
                ..reason.into()
            });
        }
        match (self.replacement(now, context), self.holder.replace_at) {
            (None, _) => self.holder.replace_at = None,
            (Some(_), None) => {
                let stagger = context.stagger(self.holder());
                let wait = match self.evidence.first_asked.is_some() && !self.is_stuck(now, context)
                {
                    true => FAST_PROBE * 2,
                    false => LAST_PROBES,
                };
                self.holder.replace_at = Some(now + wait + stagger);
                self.holder.vip.next_probe = now;
            }
            (replacement, Some(at)) if now >= at => {
                let reason = Reason::HolderUnreachable;
                return Some(Claim {
                    reason,
                    replacement,
                    is_tentative: replacement.is_some_and(|it| !it.is_corroborated),
                });
            }
            (Some(_), Some(_)) => {}
        }
        let target = self.target(context);
        let is_unanswered = self.is_in_doubt(now) && !self.holder.vip.connects(now);
        let is_blind = target.is_none() && self.evidence.first_asked.is_some();
        if (is_unanswered || is_blind) && self.holder.sightings.ask_if_due(now) {
            // A gateway's answer shows that this node is not deaf.
            out.extend([Action::ArpProbe, Action::CheckRoutes]);
        }
        if is_witness_due {
            let is_stuck = self.is_stuck(now, context);
            self.next_probe = now + if is_stuck { SLOW_PROBE } else { FAST_PROBE };
        }
        if is_witness_due || now >= self.holder.vip.next_probe {
            match target {
                Some(_) => self.holder.vip.on_probe_sent(now),
                None => self.holder.vip = VipCheck::new(now),
            }
            out.extend(target.map(Action::Witness));
        }
        None
    }

    /// Faster probes would find nothing new, or add to the holder's load.
    fn is_stuck(&self, now: Instant, context: &Context) -> bool {
        let patience = self.master_down(context) + SILENCE_PATIENCE;
        self.holder.vip.has_failed_for(now, patience) || !self.queueing().is_zero()
    }

    fn replacement(&self, now: Instant, context: &Context) -> Option<Replacement> {
        let holder = &self.holder;
        let address = holder.address.filter(|_| context.may_hold())?;
        let since = holder.vip.unanswered_since?;
        let is_advertising = self.evidence.first_asked.is_none() && self.quiet_since > since;
        let is_overdue = self.alive_until(context).is_some_and(|until| now < until)
            && now >= self.failure(context).0;
        let suspect = Suspect {
            address,
            known_since: holder.known_since,
            vip: &holder.vip,
            advertised_priority: holder.advertised,
            is_overdue,
            is_absent_from_link: holder.sightings.is_absent(),
        };
        Replacement::of(&suspect, now, context).filter(|_| is_advertising || is_overdue)
    }

    fn next_claim(&self, context: &Context) -> Option<(Instant, Reason)> {
        let (mut at, reason) = self.failure(context);
        if reason == Reason::NobodyAnswered {
            at = at.max(self.alive_until(context).unwrap_or(at));
            // With nothing to ask, only a beacon can show a holder whose advertisements are blocked.
            if context.checks.has_copy && self.holder().is_none() {
                at = at.max(self.last_beacon() + BEACON * 3 / 2);
            }
        }
        let preemption = self.preemption(context).filter(|it| *it < at);
        let (at, reason) = preemption.map_or((at, reason), |at| (at, Reason::Preempted));
        let at = at + context.stagger(self.holder.address);
        // Off the VIP's link, neither ARP nor the witness can show a holder. Only the channel does.
        let is_held = || context.peers.values().any(|peer| peer.role == Role::Holder);
        let is_useless = context.impairment == Some(Impairment::OffLink) && is_held();
        (context.may_hold() && !is_useless).then_some((at, reason))
    }

    fn master_down(&self, context: &Context) -> Duration {
        self.interval * 3 + context.skew(context.settings.me.priority, self.interval)
    }

    /// When the holder counts as failed, if nothing more is heard of it.
    fn failure(&self, context: &Context) -> (Instant, Reason) {
        let evidence = &self.evidence;
        if let Some(at) = evidence.resigned {
            let skew = context.skew(context.settings.me.priority, self.interval);
            return (at + skew, Reason::HolderResigned);
        }
        if let Some(at) = evidence.refused {
            return (at, Reason::HolderDied);
        }
        // A full link delays advertisements and answers alike, and loses some.
        let master_down = self.master_down(context) + self.queueing() * 2;
        let lapse = |sign: Instant| (sign + SLOW_PROBE + master_down, Reason::NobodyAnswered);
        // An ailing holder is replaced only by a node that would do better. It gets as long to
        // notice a backend's return as to get over its trouble.
        let since = |span: Span| span.first.max(context.capacity_since);
        let ailing =
            |span: Span, can_help: bool, give_up: Instant, reason: Reason| match lapse(span.last) {
                (at, _) if can_help && give_up < at => (give_up, reason),
                lapsed => lapsed,
            };
        let without_backend = |span: Span| {
            let is_ready = context.capacity == Some(Capacity::Ready) && self.queueing().is_zero();
            ailing(
                span,
                is_ready,
                since(span) + NO_BACKEND_PATIENCE,
                Reason::HolderHasNoBackend,
            )
        };
        let announced = self.announced.map(|(_, at)| at);
        let frozen = |span: Span| {
            let mut give_up = since(span) + SILENCE_PATIENCE + self.queueing() * 2;
            // Where advertisements weren't arriving anyway, their absence says nothing: only the
            // beacon tells a frozen holder from one whose backends are slow.
            if self.holder.advertised.is_none() || announced > Some(self.quiet_since + master_down)
            {
                give_up = give_up.max(self.last_beacon() + BEACON_TRUST);
            }
            ailing(
                span,
                !context.lacks_backend(),
                give_up,
                Reason::HolderFrozen,
            )
        };
        let delays = [
            // A node that slept through its time for asking still asks before it claims.
            evidence
                .first_asked
                .map(|at| (at + FAST_PROBE, Reason::NobodyAnswered)),
            evidence.served.map(lapse),
            evidence.closing.map(without_backend),
            evidence.silent.map(frozen),
        ];
        let plain = (self.quiet_since + master_down, Reason::NobodyAnswered);
        let later = |a: (Instant, Reason), b: (Instant, Reason)| if b.0 > a.0 { b } else { a };
        delays.into_iter().flatten().fold(plain, later)
    }

    fn preemption(&self, context: &Context) -> Option<Instant> {
        let settings = &context.settings;
        let as_owner = (settings.me.priority == OWNER_PRIORITY).then_some(Duration::ZERO);
        let delay = settings.preempt_after.or(as_owner)?;
        let holder = self.holder.address?;
        let holder_serves = match context.peers.get(&holder) {
            Some(peer) => peer.capacity > Capacity::None,
            None => self.holder.served,
        };
        let does_harm = holder_serves && context.capacity.is_none_or(|ours| ours == Capacity::None);
        let is_sound = context.impairment.is_none()
            && context.replaced.is_none()
            && context.peers_find_port_open() != Some(false);
        let is_wanted = !context.leaving && context.spared != Some(holder);
        let is_allowed = is_wanted && is_sound && !does_harm;
        let since = self.holder.outranked_since.filter(|_| is_allowed)?;
        Some(since + delay.max(self.master_down(context)))
    }
}
