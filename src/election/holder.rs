//! What a holder does: advertise, renew the lease, announce, and decide when to let go.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::announcements::Announcements;
use super::conflict::{Conflict, Rivals, Verdict};
use super::context::Context;
use super::handover::{Handover, Misgivings};
use super::settings::{LOWEST_PRIORITY, OWNER_PRIORITY, Rank};
use super::timing::{ARP_INTERVAL, CATCH_UP, LEASE, RENEWAL};
use super::{Action, Event, Neighbour, Peer, ProbeResult, Reason};
use crate::model::{Advert, Role};

/// A flood of advertisements gets no flood of answers.
const ANSWER_GAP: Duration = Duration::from_millis(10);

/// Time enough for the loser's `notify.command` to have ended.
const CONTEST_OVER: Duration = Duration::from_secs(3);

/// A call to take over may be heeded this long after it was given up.
const LATE_CLAIM: Duration = Duration::from_secs(3);

/// What is due this soon is done with an advertisement, which saves a wake-up.
const LEAD: Duration = Duration::from_millis(50);

/// Claims that are closer than this have crossed, and neither is an answer to the other.
const CROSSING: Duration = Duration::from_secs(1);

/// The time in which some host answers, unless a firewall has sealed this one.
const SEALED_AFTER: Duration = Duration::from_millis(600);

/// VRRP's Master state. A method that returns a [`Reason`] gives up the VIP for that reason.
#[derive(Debug)]
pub(super) struct Holder {
    claimed: Instant,
    /// When the node that this one replaces last advertised.
    heard_replaced: Instant,
    advertised: Instant,
    /// The interval in the last advertisement, which the backups go by.
    promised: Duration,
    /// When another node last advertised or announced.
    contested: Option<Instant>,
    renewed: Instant,
    announcements: Announcements,
    /// The first and the last of a run of advertisements that this host's firewall refused.
    forbidden: Option<(Instant, Instant)>,
    next_search: Instant,
    rivals: Rivals,
    /// The node that handed over, which advertises until it hears that we have claimed.
    predecessor: Option<(IpAddr, Instant)>,
    /// After a pause, the holder keeps still until it knows that it was not replaced.
    doubt_until: Option<Instant>,
    misgivings: Misgivings,
    handover: Option<Handover>,
    /// The reason for a handover that has failed, and until when it may yet succeed.
    given_up: Option<(Reason, Instant)>,
}

impl Holder {
    /// RFC 9568 §6.4.2, with the address first: an announcement would draw traffic that we'd drop.
    pub fn begin(
        now: Instant,
        predecessor: Option<(IpAddr, Instant)>,
        context: &Context,
        out: &mut Vec<Action>,
    ) -> Self {
        let priority = context.rank(now).priority;
        out.extend([Action::Lease, context.advertise(priority), Action::Announce]);
        Self {
            claimed: now,
            heard_replaced: now,
            advertised: now,
            promised: context.settings.interval,
            contested: None,
            renewed: now,
            announcements: Announcements::begin(now, !context.is_unheard()),
            forbidden: None,
            next_search: now + ARP_INTERVAL,
            rivals: Rivals::default(),
            predecessor,
            doubt_until: None,
            misgivings: Misgivings::default(),
            handover: None,
            given_up: None,
        }
    }

    pub fn conflict(&self, context: &Context) -> Option<Conflict> {
        self.rivals.stubborn(context)
    }

    /// Returns whether it is the first of a run.
    pub fn on_advert_forbidden(&mut self, now: Instant) -> bool {
        let before = self.forbidden;
        self.forbidden = Some((before.map_or(now, |(first, _)| first), now));
        before.is_none()
    }

    pub fn on_event(
        &mut self,
        now: Instant,
        event: &Event,
        context: &Context,
        out: &mut Vec<Action>,
    ) -> Option<Reason> {
        match *event {
            Event::Timer => return self.on_timer(now, context, out),
            Event::Advert(address, Ok(Advert { priority, .. })) => {
                return self.on_advert(now, Rank { priority, address }, context, out);
            }
            Event::Arp {
                from,
                is_announcement,
            } => {
                return self.on_arp(now, from, is_announcement, context, out);
            }
            Event::NodeProbed(address, result @ (ProbeResult::Connected | ProbeResult::Served))
                if context.settings.nodes.contains(&address) =>
            {
                let serves = result == ProbeResult::Served;
                return self.on_node_answers(now, address, serves, context);
            }
            Event::PeerSpoke(address, ref peer) if peer.role == Role::Holder => {
                return self.on_peer_holds(address, peer, context);
            }
            Event::AddressLost => self.on_address_lost(now, out),
            Event::StepDown => {
                self.hand_over(Handover::to_anyone(now, Reason::SteppedDown, context))
            }
            Event::Stop => self.hand_over(Handover::to_anyone(now, Reason::Stopping, context)),
            Event::MoveTo(address) if address != context.settings.me.address => {
                self.hand_over(Handover::to_one_of(now, Reason::SteppedDown, [address]));
            }
            _ => {}
        }
        None
    }

    fn hand_over(&mut self, mut handover: Handover) {
        // A stop is not called off, and a resignation that is out stays out.
        if let Some(running) = &self.handover {
            if running.reason.is_final() && handover.reason != Reason::Stopping {
                return;
            }
            (handover.deadline, handover.has_resigned) = (running.deadline, running.has_resigned);
        }
        self.handover = Some(handover);
    }

    pub fn on_pause(&mut self, now: Instant) -> Option<Reason> {
        self.doubt_until = Some(now + CATCH_UP);
        self.rivals = Rivals::default();
        self.predecessor = None;
        (now + CATCH_UP >= self.renewed + LEASE).then_some(Reason::Paused)
    }

    /// Another node's daemon has shown that it holds the VIP. A holder that was only waiting for
    /// that gives way, whatever the ranks.
    pub fn on_successor(&self) -> Option<Reason> {
        let planned = self.handover.as_ref().map(|handover| handover.reason);
        planned.or(self.doubt_until.map(|_| Reason::Paused))
    }

    fn on_late_successor(&self, now: Instant) -> Option<Reason> {
        let late = self.given_up.filter(|(_, until)| now < *until);
        self.on_successor().or(late.map(|(reason, _)| reason))
    }

    fn on_peer_holds(&self, address: IpAddr, peer: &Peer, context: &Context) -> Option<Reason> {
        let report = peer.reachability.as_ref();
        let replaces_us = report.is_some_and(|it| it.replaces == Some(context.settings.me.address));
        // Of two that replace each other, only the address can decide.
        if replaces_us && (!context.is_replacing(address) || address > context.settings.me.address)
        {
            return Some(Reason::Unreachable);
        }
        // On different links, the two never meet by ARP.
        if report.is_some_and(|it| it.is_in_subnet) && context.may_be_off_link() {
            return Some(Reason::OffLink);
        }
        self.on_successor().filter(|_| !peer.leaving)
    }

    /// RFC 9568 §6.4.3.
    fn on_advert(
        &mut self,
        now: Instant,
        sender: Rank,
        context: &Context,
        out: &mut Vec<Action>,
    ) -> Option<Reason> {
        if self
            .predecessor
            .is_some_and(|(address, until)| address == sender.address && now < until)
        {
            return None;
        }
        let is_replaced = context.is_replacing(sender.address);
        let quiet_since = match is_replaced {
            true => std::mem::replace(&mut self.heard_replaced, now),
            false => self.claimed,
        };
        let is_new_claim = now >= quiet_since + CROSSING;
        if let Some(reason) = self
            .on_late_successor(now)
            .filter(|_| !is_replaced || is_new_claim)
        {
            return (sender.priority > 0).then_some(reason);
        }
        // A node that has replaced another may be replaced in turn, whatever the addresses.
        let given = context.priority_of(sender.address);
        let is_forced = sender.priority == OWNER_PRIORITY
            && given != Some(OWNER_PRIORITY)
            && context.replacing.map_or(given.is_some(), |_| is_new_claim);
        if is_forced || (sender > context.rank(now) && !is_replaced) {
            // Unlike the RFC: a last word, or a winner that never heard us would not announce, and
            // our clients would keep our hardware address.
            self.advertise(now, context, out);
            return Some(if is_forced {
                Reason::Unreachable
            } else {
                Reason::Outranked
            });
        }
        if sender.priority == LOWEST_PRIORITY {
            self.rivals.heard_deaf_rival = Some(now);
        }
        let is_news = self.contested.replace(now).is_none();
        if now >= self.advertised + ANSWER_GAP {
            self.advertise(now, context, out);
        }
        self.answer_rival(now, is_news);
        None
    }

    fn on_arp(
        &mut self,
        now: Instant,
        neighbour: Neighbour,
        is_announcement: bool,
        context: &Context,
        out: &mut Vec<Action>,
    ) -> Option<Reason> {
        if let Some(reason) = self.on_successor() {
            return (is_announcement && context.is_outranked_by(neighbour).is_some())
                .then_some(reason);
        }
        if is_announcement
            && self.is_sealed(now, context)
            && context.is_outranked_by(neighbour).is_some()
        {
            return Some(Reason::CutOff);
        }
        let verdict = self
            .rivals
            .on_arp(now, neighbour, is_announcement, context, out);
        match verdict {
            Verdict::Yield(reason) => return Some(reason),
            Verdict::Ignore => return None,
            Verdict::New => self.advertise(now, context, out),
            Verdict::Stay => {}
        }
        if is_announcement && context.is_outranked_by(neighbour).is_some() {
            self.contested = Some(now);
        }
        if !context.is_unheard() {
            self.answer_rival(now, is_announcement || verdict == Verdict::New);
        }
        None
    }

    /// The few extra announcements are kept for when clients may have been drawn away.
    fn answer_rival(&mut self, now: Instant, has_drawn_clients: bool) {
        match has_drawn_clients {
            true => self.reassert(now),
            false => self.announcements.prolong_burst(now),
        }
    }

    fn on_node_answers(
        &mut self,
        now: Instant,
        address: IpAddr,
        serves: bool,
        context: &Context,
    ) -> Option<Reason> {
        let was_quiet = self.rivals.call_for_quiet(now, context);
        if self.rivals.on_node_answers(now, address, serves, context) {
            return Some(Reason::LostConflict);
        }
        if was_quiet {
            self.reassert(now);
        }
        None
    }

    fn on_address_lost(&mut self, now: Instant, out: &mut Vec<Action>) {
        if self.doubt_until.is_none() {
            self.renewed = now;
            out.push(Action::Lease);
            self.reassert(now);
        }
    }

    /// Starts a new burst of announcements.
    pub fn reassert(&mut self, now: Instant) {
        self.announcements.want_one(now);
    }

    pub fn deadline(&self, context: &Context) -> Instant {
        if let Some(until) = self.doubt_until {
            return until;
        }
        let routine = self.next_search.min(self.renewed + RENEWAL);
        let others = [
            self.next_advert(context),
            self.handover.as_ref().map(|h| h.deadline),
            self.announcements.next_extra(),
        ];
        others.into_iter().flatten().fold(routine, Instant::min)
    }

    fn on_timer(
        &mut self,
        now: Instant,
        context: &Context,
        out: &mut Vec<Action>,
    ) -> Option<Reason> {
        if self.doubt_until.is_some_and(|until| now < until) {
            return None;
        }
        self.doubt_until = None;
        if let Some(reason) = self.pursue_handover(now, context, out) {
            return Some(reason);
        }
        if self.next_advert(context).is_some_and(|at| now >= at) {
            self.advertise(now, context, out);
        }
        // What would fall due before the next advertisement is done now, which saves a wake-up.
        let soon = now + context.settings.interval.min(RENEWAL / 3);
        if soon >= self.renewed + RENEWAL {
            self.renewed = now;
            out.push(Action::Lease);
        }
        if now + LEAD >= self.next_search {
            self.next_search = now + ARP_INTERVAL;
            out.push(Action::ArpProbe);
            self.rivals.review(now, context, out);
            if self
                .contested
                .take_if(|at| now >= *at + CONTEST_OVER)
                .is_some()
            {
                out.push(Action::ReportContestWon);
            }
        }
        self.announce_if_due(now, context, out);
        None
    }

    fn pursue_handover(
        &mut self,
        now: Instant,
        context: &Context,
        out: &mut Vec<Action>,
    ) -> Option<Reason> {
        let running = self.handover.as_ref().map(|handover| handover.reason);
        if !context.may_hold() && !running.is_some_and(Reason::is_final) {
            self.hand_over(Handover::to_anyone(now, Reason::PriorityZero, context));
        } else if running.is_none() {
            self.handover = self.misgivings.review(now, context);
        }
        let is_exhausted = |handover: &mut Handover| {
            now >= handover.deadline && !handover.advance(now, context, out)
        };
        let failed = self.handover.take_if(is_exhausted)?;
        if failed.reason.is_final() {
            return Some(failed.reason);
        }
        self.given_up = Some((failed.reason, now + LATE_CLAIM));
        out.push(Action::ReportHandoverFailed(failed.reason));
        None
    }

    fn next_advert(&self, context: &Context) -> Option<Instant> {
        let has_resigned = self
            .handover
            .as_ref()
            .is_some_and(|handover| handover.has_resigned);
        (!has_resigned).then(|| self.advertised + self.promised.min(context.settings.interval))
    }

    pub fn advertise(&mut self, now: Instant, context: &Context, out: &mut Vec<Action>) {
        self.forbidden.take_if(|(_, last)| *last < self.advertised);
        (self.advertised, self.promised) = (now, context.settings.interval);
        out.push(context.advertise(context.rank(now).priority));
    }

    fn is_sealed(&self, now: Instant, context: &Context) -> bool {
        self.forbidden.is_some_and(|(first, _)| {
            now >= first + SEALED_AFTER && !context.checks.hearing.has_heard_since(first)
        })
    }

    fn announce_if_due(&mut self, now: Instant, context: &Context, out: &mut Vec<Action>) {
        let is_sealed = self.is_sealed(now, context);
        let is_extra = self.announcements.next_extra().is_some_and(|at| now >= at);
        let is_routine = !is_sealed
            && self
                .announcements
                .is_due(now, now + LEAD, context.is_unheard());
        if !is_extra && !is_routine {
            return;
        }
        if self.rivals.call_for_quiet(now, context) || self.on_successor().is_some() {
            return self.announcements.cancel_extra();
        }
        self.announcements.on_sent(now);
        out.push(Action::Announce);
    }
}
