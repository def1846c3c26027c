//! Asking for a successor while still serving, so that a planned move refuses no connection.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::context::Context;
use super::timing::{HANDOVER_PATIENCE, SLOW_HANDOVER_PATIENCE};
use super::{Action, Peer, Reason};
use crate::model::{Capacity, Gateway, Impairment};

/// These two keep a stop well inside the kubelet's grace period.
const MAX_ASKED: usize = 3;
const LONGEST_RESIGNATION: Duration = Duration::from_secs(3);
/// For the successor to add the address and say so.
const CLAIM_TIME: Duration = Duration::from_millis(150);

/// Nodes notice the same trouble with the gateway at different moments.
const IMPAIRED_DELAY: Duration = Duration::from_millis(1500);
const RETRY: Duration = Duration::from_secs(10);

/// Why a holder may be worse placed than a peer, and since when.
#[derive(Debug, Default)]
pub(super) struct Misgivings {
    without_backend: Option<Instant>,
    impaired: Option<Instant>,
}

impl Misgivings {
    /// Returns a handover once one of them has lasted.
    pub fn review(&mut self, now: Instant, context: &Context) -> Option<Handover> {
        let track = |since: &mut Option<Instant>, applies: bool, delay: Duration| {
            *since = applies.then(|| since.unwrap_or(now));
            since.is_some_and(|since| now >= since + delay)
        };
        // A full link makes checks of every kind time out, but takes no route away.
        let is_slow = context.is_vip_slow();
        let is_excused = is_slow && context.checks.gateway.state != Gateway::NoRoute;
        let is_worse_placed =
            !is_slow && context.lacks_backend() && context.peers_with_backend().next().is_some();
        let delay = context.settings.no_backend_delay;
        if track(&mut self.without_backend, is_worse_placed, delay) {
            self.without_backend = None;
            let best = context.successors().next().map(|(address, _)| address);
            return Some(Handover::to_one_of(now, Reason::NoBackend, best));
        }
        let reason = match context.impairment {
            Some(Impairment::NoGateway) => Some(Reason::NoGateway),
            Some(Impairment::DropsLargePackets) => Some(Reason::DropsLargePackets),
            Some(Impairment::OffLink) => Some(Reason::OffLink),
            _ => None,
        };
        let handover = reason.and_then(|reason| Handover::to_a_sound_node(now, reason, context));
        // The peers have waited already before they say that no announcement arrives.
        let delay = IMPAIRED_DELAY * u32::from(reason != Some(Reason::OffLink));
        let is_due = track(&mut self.impaired, handover.is_some() && !is_excused, delay);
        self.impaired = self
            .impaired
            .map(|since| if is_due { now + RETRY } else { since });
        handover.filter(|_| is_due)
    }
}

#[derive(Debug)]
pub(super) struct Handover {
    pub reason: Reason,
    /// The steps left, of which the first is taken at `deadline`.
    steps: VecDeque<Step>,
    pub has_resigned: bool,
    pub deadline: Instant,
}

#[derive(Debug)]
enum Step {
    Ask(IpAddr),
    /// Priority 0 reaches nodes that have no peer channel, such as keepalived.
    Resign,
}

impl Handover {
    pub fn to_anyone(now: Instant, reason: Reason, context: &Context) -> Self {
        // A node that has to let go leaves the VIP even to a peer that clients may not reach.
        let must_go = reason.is_final();
        let successors = context.successors();
        let fit = successors
            .filter(|(_, peer)| must_go || !context.has_worse(peer, Impairment::is_proven));
        let mut handover = Self::to_one_of(now, reason, fit.map(|(address, _)| address));
        if must_go || !context.is_alone() {
            handover.steps.push_back(Step::Resign);
        }
        handover
    }

    fn to_a_sound_node(now: Instant, reason: Reason, context: &Context) -> Option<Self> {
        if context.peers.is_empty() {
            // A backup that has the same trouble does not heed a resignation.
            // One that hears no node could not tell whether it had a successor.
            let is_heard = context.checks.hearing.has_heard_since(now - IMPAIRED_DELAY);
            let can_resign = !context.is_alone() && (is_heard || context.settings.others.is_none());
            return can_resign.then(|| Self::to_anyone(now, reason, context));
        }
        let is_sound = |peer: &Peer| {
            let serves = peer.capacity > Capacity::None || context.lacks_backend();
            serves
                && peer.reachability.as_ref().is_none_or(|it| match reason {
                    Reason::OffLink => it.is_in_subnet && context.could_succeed(peer),
                    Reason::NoGateway => it.impairment.is_none() && it.gateway.works(),
                    _ => it.impairment.is_none(),
                })
        };
        let mut successors = context.successors();
        let (address, _) = successors.find(|(_, peer)| is_sound(peer))?;
        Some(Self::to_one_of(now, reason, [address]))
    }

    pub fn to_one_of(
        now: Instant,
        reason: Reason,
        peers: impl IntoIterator<Item = IpAddr>,
    ) -> Self {
        Self {
            reason,
            steps: peers.into_iter().take(MAX_ASKED).map(Step::Ask).collect(),
            has_resigned: false,
            deadline: now,
        }
    }

    /// Takes the next step. Returns false if none is left.
    pub fn advance(&mut self, now: Instant, context: &Context, out: &mut Vec<Action>) -> bool {
        let patience = match self.steps.pop_front() {
            None => return false,
            Some(Step::Ask(peer)) => {
                out.push(Action::AskToTakeOver(peer));
                match context.is_vip_slow() {
                    true => SLOW_HANDOVER_PATIENCE,
                    false => HANDOVER_PATIENCE,
                }
            }
            Some(Step::Resign) => {
                out.push(context.advertise(0));
                self.has_resigned = true;
                self.wait_after_resigning(context)
            }
        };
        self.deadline = now + patience;
        true
    }

    fn wait_after_resigning(&self, context: &Context) -> Duration {
        let settings = &context.settings;
        let skew = |priority: u8| context.skew(priority, settings.interval);
        let priorities = settings.others.iter().flatten().map(|other| other.priority);
        let first_claim = skew(priorities.max().unwrap_or(settings.me.priority));
        let wait = match self.reason {
            Reason::Stopping if context.is_alone() => Duration::ZERO,
            // Slow timers are those of a migration, and keepalived adds the VIP without waiting
            // for us to drop it. Serving until just before then leaves a short gap and no overlap.
            Reason::Stopping if first_claim > CLAIM_TIME => first_claim - CLAIM_TIME,
            _ => skew(1) + context.longest_stagger() + CLAIM_TIME,
        };
        wait.min(LONGEST_RESIGNATION)
    }
}
