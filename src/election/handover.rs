//! ProbeResult a successor while still serving, so that a planned move refuses no connection.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::context::Context;
use super::timing::HANDOVER_PATIENCE;
use super::{Action, Reason};

/// These two keep a stop well inside the kubelet's grace period.
const MAX_ASKED: usize = 3;
const LONGEST_RESIGNATION: Duration = Duration::from_secs(3);
/// For the successor to add the address and say so.
const CLAIM_TIME: Duration = Duration::from_millis(150);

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
        let mut handover = Self::to_one_of(now, reason, context.successors());
        if reason == Reason::Stopping || !context.is_alone() {
            handover.steps.push_back(Step::Resign);
        }
        handover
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
                HANDOVER_PATIENCE
            }
            Some(Step::Resign) => {
                out.push(context.settings.advertise(0));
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
