//! Two holders that can't hear each other's advertisements still see each other by ARP.
//!
//! A holder can't dial a VIP that it has itself, so two things stand in for the witness. A rival
//! announces only while its daemon runs and has a backend, and its own address accepts a probe
//! only while no firewall has cut it off. A holder yields to a rival that shows both.

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use super::context::Context;
use super::{Action, Neighbour};

/// Announcements that crossed ours on the wire are no answer to them.
const ANSWER_AFTER: Duration = Duration::from_millis(200);
/// Three probes in a row without an answer.
const GONE_AFTER: Duration = Duration::from_millis(800);
/// Longer than a lease can last: a rival that stays this long is running, and is not going to
/// yield. It may be keepalived, which looks at no ARP.
const STUBBORN_AFTER: Duration = Duration::from_secs(4);
/// Lets the lower rank give in first, where each finds the other stubborn.
const SENIORITY: Duration = Duration::from_secs(1);
const MAX_RIVALS: usize = 16;

#[derive(Debug, Default)]
pub(super) struct Rivals {
    rivals: Vec<Rival>,
    /// When any other node last accepted a probe, which shows that we are not the one cut off.
    reached_a_node: Option<Instant>,
}

#[derive(Debug, Clone, Copy)]
struct Rival {
    neighbour: Neighbour,
    first: Instant,
    last: Instant,
    /// It has announced, and is one of the cluster.
    contends: bool,
    accepted: Option<Instant>,
}

impl Rival {
    fn age(&self) -> Duration {
        self.last - self.first
    }

    fn is_suspect(&self, context: &Context) -> bool {
        match context.is_outranked_by(self.neighbour) {
            Some(true) => self.age() > STUBBORN_AFTER,
            Some(false) => self.age() > STUBBORN_AFTER + SENIORITY,
            None => false,
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// Advertise now, so that VRRP settles it if it can.
    New,
    Stay,
    Yield,
}

impl Rivals {
    pub fn stubborn(&self) -> Option<Neighbour> {
        let rival = self
            .rivals
            .iter()
            .find(|rival| rival.age() > STUBBORN_AFTER)?;
        Some(rival.neighbour)
    }

    /// Whether to stop announcing, since the rival may well serve where we can't.
    pub fn call_for_quiet(&self, now: Instant, context: &Context) -> bool {
        let may_be_cut_off = !is_fresh(self.reached_a_node, now);
        let is_better_placed =
            |rival: &Rival| context.lacks_backend() || (rival.contends && may_be_cut_off);
        self.rivals.iter().any(is_better_placed)
    }

    pub fn on_arp(
        &mut self,
        now: Instant,
        neighbour: Neighbour,
        is_announcement: bool,
        context: &Context,
        out: &mut Vec<Action>,
    ) -> Verdict {
        let known = self
            .rivals
            .iter()
            .position(|rival| rival.neighbour.mac == neighbour.mac);
        if known.is_none() && self.rivals.len() < MAX_RIVALS {
            self.rivals.push(Rival {
                neighbour,
                first: now,
                last: now,
                contends: false,
                accepted: None,
            });
        }
        let mut rivals = self.rivals.iter_mut();
        let Some(rival) = rivals.find(|rival| rival.neighbour.mac == neighbour.mac) else {
            return Verdict::Stay;
        };
        (rival.neighbour, rival.last) = (neighbour, now);
        let stay = if known.is_some() {
            Verdict::Stay
        } else {
            Verdict::New
        };
        let Some(is_outranked) = context.is_outranked_by(neighbour) else {
            return stay;
        };
        if is_announcement && !std::mem::replace(&mut rival.contends, true) {
            probe_nodes(context, out);
        }
        let it_serves =
            is_announcement && rival.age() >= ANSWER_AFTER && is_fresh(rival.accepted, now);
        let yields = match context.lacks_backend() {
            false => it_serves && is_outranked,
            true => it_serves || (is_outranked && rival.age() > STUBBORN_AFTER),
        };
        if yields { Verdict::Yield } else { stay }
    }

    /// Returns whether to yield: a stubborn rival that serves is left the VIP, whatever its rank.
    pub fn on_node_answers(
        &mut self,
        now: Instant,
        address: IpAddr,
        serves: bool,
        context: &Context,
    ) -> bool {
        self.reached_a_node = Some(now);
        let mut rivals = self.rivals.iter_mut();
        rivals
            .find(|rival| rival.neighbour.node == Some(address))
            .is_some_and(|rival| {
                rival.accepted = Some(now);
                serves && rival.is_suspect(context)
            })
    }

    /// Forgets rivals that have gone, and keeps probing while any of the others matters.
    pub fn review(&mut self, now: Instant, context: &Context, out: &mut Vec<Action>) {
        self.rivals.retain(|rival| now < rival.last + GONE_AFTER);
        if self
            .rivals
            .iter()
            .any(|rival| rival.contends || rival.is_suspect(context))
        {
            probe_nodes(context, out);
        }
    }
}

fn is_fresh(sign: Option<Instant>, now: Instant) -> bool {
    sign.is_some_and(|at| now < at + GONE_AFTER)
}

fn probe_nodes(context: &Context, out: &mut Vec<Action>) {
    let settings = &context.settings;
    let service = |node: &IpAddr| SocketAddr::new(*node, settings.service.port());
    out.extend(settings.nodes.iter().map(service).map(Action::WitnessNode));
}
