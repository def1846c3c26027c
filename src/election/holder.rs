//! What a holder does: advertise, renew the lease, announce, and decide when to let go.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::conflict::{Rivals, Verdict};
use super::context::Context;
use super::handover::Handover;
use super::settings::Rank;
use super::timing::{
    ANNOUNCE_BURST, ANNOUNCE_GAP, ARP_INTERVAL, BEACON, CATCH_UP, HANDOVER_PATIENCE, LEASE, RENEWAL,
};
use super::{Action, Event, Neighbour, ProbeResult, Reason};
use crate::model::{Advert, Role};

/// A flood of advertisements gets no flood of answers.
const ANSWER_GAP: Duration = Duration::from_millis(10);

/// Time enough for the loser's `notify.command` to have ended.
const CONTEST_OVER: Duration = Duration::from_secs(3);

/// VRRP's Master state. A method that returns a [`Reason`] gives up the VIP for that reason.
#[derive(Debug)]
pub(super) struct Holder {
    advertised: Instant,
    /// The interval in the last advertisement, which the backups go by.
    promised: Duration,
    /// When a node of lower rank last advertised.
    contested: Option<Instant>,
    renewed: Instant,
    announced: Instant,
    burst_until: Instant,
    next_search: Instant,
    rivals: Rivals,
    /// The node that handed over, which advertises until it hears that we have claimed.
    predecessor: Option<(IpAddr, Instant)>,
    /// After a pause, the holder keeps still until it knows that it was not replaced.
    doubt_until: Option<Instant>,
    worse_placed_since: Option<Instant>,
    handover: Option<Handover>,
}

impl Holder {
    /// RFC 9568 §6.4.2, with the address first: an announcement would draw traffic that we'd drop.
    pub fn begin(
        now: Instant,
        predecessor: Option<IpAddr>,
        context: &Context,
        out: &mut Vec<Action>,
    ) -> Self {
        let priority = context.rank(now).priority;
        out.extend([
            Action::Lease,
            context.settings.advertise(priority),
            Action::Announce,
        ]);
        Self {
            advertised: now,
            promised: context.settings.interval,
            contested: None,
            renewed: now,
            announced: now,
            burst_until: now + ANNOUNCE_BURST,
            next_search: now + ARP_INTERVAL,
            rivals: Rivals::default(),
            predecessor: predecessor.map(|address| (address, now + HANDOVER_PATIENCE)),
            doubt_until: None,
            worse_placed_since: None,
            handover: None,
        }
    }

    pub fn stubborn_rival(&self) -> Option<Neighbour> {
        self.rivals.stubborn()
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
            Event::NodeProbed(address, result @ (ProbeResult::Connected | ProbeResult::Served)) => {
                let serves = result == ProbeResult::Served;
                return self.on_node_answers(now, address, serves, context, out);
            }
            Event::PeerSpoke(_, peer) if peer.role == Role::Holder && !peer.leaving => {
                return self.on_successor();
            }
            Event::AddressLost => self.on_address_lost(now, context, out),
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
            if running.reason == Reason::Stopping {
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
        if let Some(reason) = self.on_successor() {
            return (sender.priority > 0).then_some(reason);
        }
        if sender > context.rank(now) {
            // Unlike the RFC: a last word, or a winner that never heard us would not announce, and
            // our clients would keep our hardware address.
            self.advertise(now, context, out);
            return Some(Reason::Outranked);
        }
        self.contested = Some(now);
        if now >= self.advertised + ANSWER_GAP {
            self.advertise(now, context, out);
        }
        self.reassert(now, context, out);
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
        match self
            .rivals
            .on_arp(now, neighbour, is_announcement, context, out)
        {
            Verdict::Yield => return Some(Reason::LostConflict),
            Verdict::New => self.advertise(now, context, out),
            Verdict::Stay => {}
        }
        self.reassert(now, context, out);
        None
    }

    fn on_node_answers(
        &mut self,
        now: Instant,
        address: IpAddr,
        serves: bool,
        context: &Context,
        out: &mut Vec<Action>,
    ) -> Option<Reason> {
        let was_quiet = self.rivals.call_for_quiet(now, context);
        if self.rivals.on_node_answers(now, address, serves, context) {
            return Some(Reason::LostConflict);
        }
        if was_quiet {
            self.announce(now, context, out);
        }
        None
    }

    fn on_address_lost(&mut self, now: Instant, context: &Context, out: &mut Vec<Action>) {
        if self.doubt_until.is_none() {
            self.renewed = now;
            out.push(Action::Lease);
            self.reassert(now, context, out);
        }
    }

    /// Starts a new burst of announcements.
    pub fn reassert(&mut self, now: Instant, context: &Context, out: &mut Vec<Action>) {
        self.burst_until = now + ANNOUNCE_BURST;
        if now >= self.announced + ANNOUNCE_GAP {
            self.announce(now, context, out);
        }
    }

    pub fn deadline(&self, context: &Context) -> Instant {
        if let Some(until) = self.doubt_until {
            return until;
        }
        let routine = self.next_search.min(self.renewed + RENEWAL);
        let others = [
            self.next_advert(context),
            self.handover.as_ref().map(|h| h.deadline),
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
        let soon = now + context.settings.interval.min(ARP_INTERVAL / 2);
        if soon >= self.renewed + RENEWAL {
            self.renewed = now;
            out.push(Action::Lease);
        }
        if soon >= self.next_search {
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
            if now < self.burst_until || soon >= self.announced + BEACON {
                self.announce(now, context, out);
            }
        }
        None
    }

    fn pursue_handover(
        &mut self,
        now: Instant,
        context: &Context,
        out: &mut Vec<Action>,
    ) -> Option<Reason> {
        let is_worse_placed =
            context.lacks_backend() && context.peers_with_backend().next().is_some();
        self.worse_placed_since = is_worse_placed.then(|| self.worse_placed_since.unwrap_or(now));
        let is_due = |since: &mut Instant| now >= *since + context.settings.no_backend_delay;
        if self.handover.is_none() && self.worse_placed_since.take_if(is_due).is_some() {
            let best = context.successors().first().copied();
            self.handover = Some(Handover::to_one_of(now, Reason::NoBackend, best));
        }
        let is_exhausted = |handover: &mut Handover| {
            now >= handover.deadline && !handover.advance(now, context, out)
        };
        let failed = self.handover.take_if(is_exhausted)?;
        if failed.reason == Reason::Stopping {
            return Some(Reason::Stopping);
        }
        out.push(Action::ReportHandoverFailed);
        None
    }

    fn next_advert(&self, context: &Context) -> Option<Instant> {
        let has_resigned = self
            .handover
            .as_ref()
            .is_some_and(|handover| handover.has_resigned);
        (!has_resigned).then(|| self.advertised + self.promised.min(context.settings.interval))
    }

    fn advertise(&mut self, now: Instant, context: &Context, out: &mut Vec<Action>) {
        (self.advertised, self.promised) = (now, context.settings.interval);
        out.push(context.settings.advertise(context.rank(now).priority));
    }

    fn announce(&mut self, now: Instant, context: &Context, out: &mut Vec<Action>) {
        if !self.rivals.call_for_quiet(now, context) && self.on_successor().is_none() {
            self.announced = now;
            out.push(Action::Announce);
        }
    }
}
