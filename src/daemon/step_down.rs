//! The `step-down` commands that are waiting for the election.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use crate::model::{Outcome, Role};
use crate::vip::Standing;

/// Longer than the slowest handover.
const PATIENCE: Duration = Duration::from_secs(8);

/// Oldest first. A caller that has left needs no answer, so a failed reply is ignored.
#[derive(Default)]
pub(super) struct StepDowns(Vec<Pending>);

struct Pending {
    to: Option<IpAddr>,
    was_holder: bool,
    until: Instant,
    reply: oneshot::Sender<Outcome>,
}

impl StepDowns {
    pub fn add(&mut self, to: Option<IpAddr>, was_holder: bool, reply: oneshot::Sender<Outcome>) {
        let until = Instant::now() + PATIENCE;
        self.0.push(Pending {
            to,
            was_holder,
            until,
            reply,
        });
    }

    /// Answers those that `standing` fulfils. `holder` names the holder in it.
    pub fn on_standing(&mut self, standing: Standing, me: &str, holder: Option<&str>) {
        let is_done = |pending: &mut Pending| match pending.to {
            Some(chosen) => standing.holder == Some(chosen),
            None => standing.leaving && standing.role != Role::Holder,
        };
        for done in self.0.extract_if(.., is_done) {
            let _ = done.reply.send(Ok(match holder {
                Some(holder) if done.was_holder || done.to.is_some() => {
                    format!("{holder} holds the VIP")
                }
                _ => format!("{me} does not hold the VIP, and is now last in line for it"),
            }));
        }
    }

    pub fn on_handover_failed(&mut self, me: &str) {
        for failed in self.0.drain(..) {
            let _ = failed.reply.send(Err(format!(
                "no other node took over, so {me} keeps the VIP; `kubeha-lb status` shows which \
                 nodes can"
            )));
        }
    }

    /// When to call [`Self::expire`].
    pub fn deadline(&self) -> Option<Instant> {
        self.0.first().map(|pending| pending.until)
    }

    pub fn expire(&mut self) {
        let now = Instant::now();
        for late in self.0.extract_if(.., |pending| pending.until <= now) {
            let refusal = "the VIP has not moved; see `kubeha-lb status` on its holder";
            let _ = late.reply.send(Err(refusal.into()));
        }
    }
}
