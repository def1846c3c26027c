//! Explains what becomes of a `track_script`, which depends on whether the old balancer stays.

use super::inventory::{Router, Tracker, Watched};
use super::warning::Warnings;

/// What becomes of haproxy or nginx.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum OldBalancer {
    /// Its file wasn't given.
    Unknown,
    Replaced,
    /// With the sentence that says for what.
    Stays(String),
}

pub fn explain(routers: &[&Router], balancer: &OldBalancer, warnings: &mut Warnings) {
    for tracker in routers.iter().flat_map(|router| &router.trackers) {
        let (verdict, fix) = verdict(tracker, balancer);
        let mut cause = format!("`{}` {verdict}", tracker.directive);
        if let Some(bonus) = tracker.bonus {
            cause +=
                &format!("; on nodes that still run keepalived it adds {bonus} to the priority");
        }
        warnings.add(&tracker.place, cause, fix);
    }
}

fn verdict(tracker: &Tracker, balancer: &OldBalancer) -> (String, &'static str) {
    let (verdict, fix) = match (tracker.watched, balancer) {
        (_, OldBalancer::Stays(stays)) => {
            return (
                format!("is not carried over, so the VIP doesn't move when it fails, yet {stays}"),
                "run the same test from a timer, with `kubeha-lb step-down` on a failure",
            );
        }
        (Watched::Balancer, OldBalancer::Unknown) => (
            "watched a balancer whose file wasn't given, and is not carried over",
            "name that file too, to learn whether the balancer must stay for another port",
        ),
        (Watched::Balancer, _) => (
            "watched the balancer, and is no longer needed",
            "none is needed: one process balances and holds the VIP, and gives it up if it stops",
        ),
        (Watched::Api, _) => (
            "watched the API's port, and is no longer needed",
            "none is needed: the holder checks every apiserver, and sends clients to those that work",
        ),
        (Watched::Unknown, _) => (
            "is not carried over",
            "none is needed if it watched the balancer or the apiserver; otherwise have it run \
             `kubeha-lb step-down` on a failure",
        ),
    };
    (verdict.to_owned(), fix)
}
