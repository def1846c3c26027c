//! Two holders that can't hear each other's advertisements still see each other by ARP.
//!
//! A holder can't dial a VIP that it has itself, so two things stand in for the witness. A rival
//! announces only while its daemon runs and has a backend, and its own address accepts a probe
//! only while no firewall has cut it off. A holder yields to a rival that shows both. One that hears no IP
//! at all yields to any rival that keeps announcing.

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use super::context::Context;
use super::timing::{ARP_SILENCE, BEACON_TRUST};
use super::{Action, Neighbour, Reason};
use crate::model::Role;

/// Announcements that crossed ours on the wire are no answer to them.
const ANSWER_AFTER: Duration = Duration::from_millis(200);
/// Two rounds of probes.
const FRESH_FOR: Duration = Duration::from_millis(1300);
/// Only a holder that hears some node announces this often within [`BURST`].
const REGULAR_ANNOUNCEMENTS: usize = 3;
const BURST: Duration = Duration::from_millis(2500);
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
    /// When a rival last advertised that it hears nobody.
    pub heard_deaf_rival: Option<Instant>,
}

/// Another host has kept the VIP beside this holder for longer than a lease lasts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Conflict {
    pub with: Neighbour,
    /// It is no holder, and answers for a copy of the VIP on another interface.
    pub is_copy: bool,
}

#[derive(Debug, Clone, Copy)]
struct Rival {
    neighbour: Neighbour,
    first: Instant,
    last: Instant,
    /// Its last few announcements, oldest first, if it is one of the cluster.
    announced: [Option<Instant>; REGULAR_ANNOUNCEMENTS],
    /// It has answered a question, so it is not deaf to ARP.
    has_answered: bool,
    /// The first and the last time that its own address accepted a probe.
    accepted: Option<(Instant, Instant)>,
}

impl Rival {
    fn contends(&self) -> bool {
        self.announced.iter().any(Option::is_some)
    }

    fn is_deaf(&self, now: Instant) -> bool {
        !self.has_answered && now >= self.first + ANSWER_AFTER
    }

    fn age(&self) -> Duration {
        self.last - self.first
    }

    /// Without the channel, a copy on this host suggests one on the others.
    fn is_copy(&self, context: &Context) -> bool {
        let peer = self
            .neighbour
            .node
            .and_then(|node| context.peers.get(&node));
        let is_announcing = self
            .announced
            .iter()
            .flatten()
            .any(|at| self.last < *at + BEACON_TRUST);
        !is_announcing && peer.map_or(context.checks.has_copy, |peer| peer.role != Role::Holder)
    }

    fn is_replaced(&self, context: &Context) -> bool {
        self.neighbour
            .node
            .is_some_and(|it| context.is_replacing(it))
    }

    fn is_suspect(&self, context: &Context) -> bool {
        match context.is_outranked_by(self.neighbour) {
            _ if self.is_copy(context) => false,
            // It should be the one to yield, unless it is replacing this node in turn.
            Some(true) if self.is_replaced(context) => self.age() > STUBBORN_AFTER * 2,
            Some(false) if self.is_replaced(context) => false,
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
    /// It only has a copy, and announcing more would not silence that.
    Ignore,
    Yield(Reason),
}

impl Rivals {
    pub fn stubborn(&self, context: &Context) -> Option<Conflict> {
        let rival = self
            .rivals
            .iter()
            .find(|rival| rival.age() > STUBBORN_AFTER)?;
        Some(Conflict {
            with: rival.neighbour,
            is_copy: rival.is_copy(context),
        })
    }

    /// Whether to stop announcing, since the rival may well serve where we can't.
    pub fn call_for_quiet(&self, now: Instant, context: &Context) -> bool {
        let may_be_cut_off = self.may_be_cut_off(now, context);
        let is_better_placed = |rival: &Rival| {
            (context.lacks_backend() && !rival.is_copy(context))
                || (rival.contends() && may_be_cut_off && !rival.is_deaf(now))
        };
        self.rivals.iter().any(is_better_placed)
    }

    fn may_be_cut_off(&self, now: Instant, context: &Context) -> bool {
        !is_fresh(self.reached_a_node, now)
            && !is_fresh(self.heard_deaf_rival, now)
            && context.replacing.is_none()
    }

    pub fn on_arp(
        &mut self,
        now: Instant,
        neighbour: Neighbour,
        is_announcement: bool,
        context: &Context,
        out: &mut Vec<Action>,
    ) -> Verdict {
        let may_be_cut_off = self.may_be_cut_off(now, context);
        let known = self
            .rivals
            .iter()
            .position(|rival| rival.neighbour.mac == neighbour.mac);
        if known.is_none() && self.rivals.len() < MAX_RIVALS {
            self.rivals.push(Rival {
                neighbour,
                first: now,
                last: now,
                announced: Default::default(),
                has_answered: false,
                accepted: None,
            });
        }
        let mut rivals = self.rivals.iter_mut();
        let Some(rival) = rivals.find(|rival| rival.neighbour.mac == neighbour.mac) else {
            return Verdict::Stay;
        };
        // The time as a mere copy is no stubbornness.
        if is_announcement && rival.is_copy(context) {
            (rival.first, rival.has_answered) = (now, false);
        }
        (rival.neighbour, rival.last) = (neighbour, now);
        rival.has_answered |= !is_announcement;
        let stay = if known.is_some() {
            Verdict::Stay
        } else {
            Verdict::New
        };
        let Some(is_outranked) = context.is_outranked_by(neighbour) else {
            return stay;
        };
        if is_announcement {
            if !rival.contends() {
                out.push(Action::ArpProbe);
                probe_nodes(context, out);
            }
            rival.announced.rotate_left(1);
            rival.announced[REGULAR_ANNOUNCEMENTS - 1] = Some(now);
        }
        if rival.is_copy(context) {
            rival.announced = Default::default();
            return Verdict::Ignore;
        }
        let hears_and_we_do_not = rival.announced[0].is_some_and(|first| {
            now < first + BURST && !context.checks.hearing.has_heard_since(first)
        });
        if may_be_cut_off
            && hears_and_we_do_not
            && rival.has_answered
            && !context.settings.nodes.is_empty()
        {
            return Verdict::Yield(Reason::CutOff);
        }
        let it_serves = is_announcement
            && rival.age() >= ANSWER_AFTER
            && is_fresh(rival.accepted.map(|(_, last)| last), now);
        let yields = match context.lacks_backend() {
            false => it_serves && is_outranked,
            true => it_serves || (is_outranked && rival.age() > STUBBORN_AFTER),
        };
        match yields && !rival.is_replaced(context) {
            true => Verdict::Yield(Reason::LostConflict),
            false => stay,
        }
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
                let first = rival.accepted.map_or(now, |(first, _)| first);
                rival.accepted = Some((first, now));
                let is_junior = context.is_outranked_by(rival.neighbour) == Some(true);
                serves && rival.is_suspect(context) && (is_junior || now >= first + SENIORITY)
            })
    }

    /// Forgets rivals that have gone, and keeps probing while any of the others matters.
    pub fn review(&mut self, now: Instant, context: &Context, out: &mut Vec<Action>) {
        self.rivals.retain(|rival| now < rival.last + ARP_SILENCE);
        if self
            .rivals
            .iter()
            .any(|rival| rival.contends() || rival.is_suspect(context))
        {
            probe_nodes(context, out);
        }
    }
}

fn is_fresh(sign: Option<Instant>, now: Instant) -> bool {
    sign.is_some_and(|at| now < at + FRESH_FOR)
}

fn probe_nodes(context: &Context, out: &mut Vec<Action>) {
    let settings = &context.settings;
    let service = |node: &IpAddr| SocketAddr::new(*node, settings.service.port());
    out.extend(settings.nodes.iter().map(service).map(Action::WitnessNode));
}
