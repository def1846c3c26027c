//! A backup's view of the holder: VRRP's master-down timer, and the witness that runs beside it.

mod answers;
mod claim;
mod presence;

use std::net::IpAddr;
use std::time::{Duration, Instant};

pub(super) use self::claim::Claim;
use super::checks::VipCheck;
use super::context::Context;
use super::settings::{LOWEST_PRIORITY, OWNER_PRIORITY};
use super::sightings::Sightings;
use super::timing::SLOW_PROBE;
use super::{Action, Event, Neighbour, ProbeResult, Reason};
use crate::model::{Advert, Impairment, Parting, Role};

/// Announcements this close together belong to one claim.
const SAME_CLAIM: Duration = Duration::from_secs(10);
/// Longer than the gap between a holder's advertisements at the common 1 s, which a node that has
/// heard none yet can't know.
const BLOCKED_AFTER: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(super) struct Backup {
    holder: KnownHolder,
    /// RFC 9568 §6.4.2: a backup adopts the holder's interval.
    interval: Duration,
    /// The last advertisement, or whatever else restarted the master-down timer.
    quiet_since: Instant,
    evidence: Evidence,
    next_probe: Instant,
    announced: Option<(Neighbour, Instant)>,
}

/// What stays true of one holder from one advertisement to the next.
#[derive(Debug)]
struct KnownHolder {
    address: Option<IpAddr>,
    known_since: Instant,
    /// The priority in its last advertisement.
    advertised: Option<u8>,
    /// A probe that connected while all was well shows that a later refusal is not a firewall's.
    accepted: bool,
    served: bool,
    channel_closed: Option<Instant>,
    vip: VipCheck,
    sightings: Sightings,
    /// When to replace it, if the grounds last and fresh probes fail too.
    replace_at: Option<Instant>,
    outranked_since: Option<Instant>,
}

/// What has been found since the last advertisement.
#[derive(Debug, Default)]
struct Evidence {
    first_asked: Option<Instant>,
    resigned: Option<Instant>,
    refused: Option<Instant>,
    served: Option<Instant>,
    closing: Option<Span>,
    silent: Option<Span>,
}

#[derive(Debug, Clone, Copy)]
struct Span {
    first: Instant,
    last: Instant,
}

impl Span {
    fn extend(span: &mut Option<Self>, now: Instant) {
        let first = span.map_or(now, |span| span.first);
        *span = Some(Self { first, last: now });
    }
}

impl KnownHolder {
    fn new(address: Option<IpAddr>, now: Instant) -> Self {
        Self {
            address,
            known_since: now,
            advertised: None,
            accepted: false,
            served: false,
            channel_closed: None,
            vip: VipCheck::new(now),
            sightings: Sightings::default(),
            replace_at: None,
            outranked_since: None,
        }
    }
}

impl Backup {
    pub fn new(now: Instant, context: &Context) -> Self {
        Self {
            holder: KnownHolder::new(None, now),
            interval: context.settings.interval,
            quiet_since: now,
            evidence: Evidence::default(),
            next_probe: now,
            announced: None,
        }
    }

    pub fn holder(&self) -> Option<IpAddr> {
        self.holder.address
    }

    /// Why this node is still a backup, once there is something to say.
    pub fn reason(&self) -> Option<Reason> {
        match self.adverts_blocked() {
            true => Some(Reason::HolderAnswers),
            false => self.holder.advertised.map(|_| Reason::HolderAdvertises),
        }
    }

    /// The holder is alive, and yet its advertisements don't arrive.
    pub fn adverts_blocked(&self) -> bool {
        let closed = self.evidence.closing.map(|span| span.last);
        let announced = self.announced.map(|(_, at)| at);
        let last_sign = self.evidence.served.max(closed).max(announced);
        last_sign.is_some_and(|at| at > self.quiet_since + BLOCKED_AFTER.max(self.interval * 3))
    }

    /// Forgets what was found, and starts the master-down timer again.
    pub fn restart(&mut self, now: Instant) {
        self.quiet_since = now;
        self.evidence = Evidence::default();
        self.next_probe = now;
        self.holder.vip.on_pause(now);
        self.holder.replace_at = None;
        self.holder.sightings = Sightings::default();
        self.holder.outranked_since = self.holder.outranked_since.map(|_| now);
    }

    /// A backup that `is_wary` ignores a call to take over, which may be stale.
    pub fn on_event(
        &mut self,
        now: Instant,
        event: &Event,
        is_wary: bool,
        context: &Context,
        out: &mut Vec<Action>,
    ) -> Option<Claim> {
        match *event {
            Event::Timer => return self.on_timer(now, context, out),
            Event::Advert(_, Ok(Advert { priority: 0, .. })) | Event::TakeOver { .. }
                if is_wary => {}
            Event::Advert(from, Ok(ref advert)) if self.is_from_a_stray(now, from, advert) => {}
            Event::Advert(from, Ok(Advert { priority: 0, .. })) => {
                self.on_resignation(now, from, context);
            }
            Event::Advert(from, Ok(ref advert)) => {
                self.on_advert(now, from, advert, context);
            }
            Event::VipProbed { asked, result } => self.on_probe_result(now, asked, result, context),
            Event::Arp {
                from,
                is_announcement,
            } if context.is_outranked_by(from).is_some() => {
                if is_announcement {
                    self.on_announcement(now, from);
                }
                self.on_sighting(now, from);
            }
            Event::PeerSpoke(address, ref peer) if peer.role == Role::Holder => {
                self.on_peer_holds(now, address)
            }
            Event::PeerLost(address, Parting::Closed) => self.on_channel_closed(now, address),
            Event::TakeOver { from }
                if context.may_hold() && self.holder().is_none_or(|holder| holder == from) =>
            {
                return Some(Reason::AskedToTakeOver.into());
            }
            _ => {}
        }
        None
    }

    /// A node that can't hear the holder goes on advertising beside it.
    fn is_from_a_stray(&self, now: Instant, from: IpAddr, advert: &Advert) -> bool {
        let is_current =
            now < self.quiet_since + self.interval * 3 && self.evidence.resigned.is_none();
        let outranks = |holder: u8| {
            advert.priority < holder
                && (advert.priority <= LOWEST_PRIORITY || holder == OWNER_PRIORITY)
        };
        self.holder() != Some(from) && is_current && self.holder.advertised.is_some_and(outranks)
    }

    fn on_advert(&mut self, now: Instant, from: IpAddr, advert: &Advert, context: &Context) {
        let (priority, interval) = (advert.priority, advert.interval);
        self.follow(now, from);
        self.holder.advertised = Some(priority);
        self.holder.accepted &= !self.is_silent(now);
        if self.evidence.first_asked.is_some() || !self.is_in_doubt(now) {
            self.holder.sightings = Sightings::default();
        }
        // Only one that was already on its way can come from a holder that has died.
        self.holder
            .channel_closed
            .take_if(|at| now > *at + interval / 2);
        self.interval = interval;
        self.quiet_since = now;
        self.evidence = Evidence::default();
        self.next_probe = now + interval * 3 / 2;
        let since = self.holder.outranked_since.unwrap_or(now);
        // A holder that hears nobody still serves, and this node may be the one that is cut off.
        let given = context
            .priority_of(from)
            .filter(|_| priority == LOWEST_PRIORITY);
        let is_outranked = given.unwrap_or(priority) < context.settings.me.priority;
        self.holder.outranked_since = is_outranked.then_some(since);
    }

    /// RFC 9568 §6.4.2: after priority 0, only the skew is waited. A node that would do worse than
    /// the holder waits until that is gone.
    fn on_resignation(&mut self, now: Instant, from: IpAddr, context: &Context) {
        self.follow(now, from);
        if !context.impairment.is_some_and(Impairment::is_proven) {
            self.evidence.resigned.get_or_insert(now);
        }
    }

    fn on_probe_result(
        &mut self,
        now: Instant,
        asked: Instant,
        result: ProbeResult,
        context: &Context,
    ) {
        if context.checks.has_copy
            && result != ProbeResult::Refused
            && !self.still_holds(now, context)
        {
            return;
        }
        self.holder.vip.on_result(now, asked, result);
        if asked >= self.holder.known_since {
            self.holder.accepted |= result != ProbeResult::Refused;
            self.holder.served |= result == ProbeResult::Served;
        }
        if self.holder.vip.unanswered_since.is_none() {
            self.holder.sightings = Sightings::default();
        }
        if asked < self.quiet_since || now < self.quiet_since + self.overdue_after() {
            return;
        }
        let evidence = &mut self.evidence;
        match result {
            ProbeResult::Connected => Span::extend(&mut evidence.silent, now),
            ProbeResult::Served => {
                (evidence.served, evidence.closing, evidence.silent) = (Some(now), None, None);
                self.next_probe = now + SLOW_PROBE;
            }
            ProbeResult::Closed => {
                Span::extend(&mut evidence.closing, now);
                evidence.silent = None;
                // A process that is dying also closes, once.
                if evidence
                    .closing
                    .is_some_and(|span| now > span.first + SLOW_PROBE)
                {
                    self.next_probe = now + SLOW_PROBE;
                }
            }
            ProbeResult::Refused => {}
        }
        let is_gone = result == ProbeResult::Refused
            && (self.holder.accepted || self.holder.channel_closed.is_some());
        evidence.refused = is_gone.then(|| evidence.refused.unwrap_or(now));
    }

    /// Until an advertisement is overdue, a probe is only the standing check's.
    fn overdue_after(&self) -> Duration {
        match self.holder.advertised.is_some() && self.holder.channel_closed.is_none() {
            true => self.interval * 3 / 2,
            false => Duration::ZERO,
        }
    }

    /// Where advertisements are blocked, this is how a backup learns that another has claimed.
    fn on_announcement(&mut self, now: Instant, neighbour: Neighbour) {
        let is_repeat =
            |(last, at): (Neighbour, Instant)| last.mac == neighbour.mac && now < at + SAME_CLAIM;
        let is_news = match neighbour.node {
            Some(node) if self.holder.address != Some(node) => {
                self.follow(now, node);
                true
            }
            _ => !self.announced.is_some_and(is_repeat),
        };
        if is_news {
            self.quiet_since = now;
            self.evidence = Evidence::default();
            // With a short interval, the master-down timer would run out before a slow probe.
            self.next_probe = self.next_probe.min(now + self.interval * 3 / 2);
        }
        self.announced = Some((neighbour, now));
    }

    /// A peer says that it holds the VIP. That names the holder, and delays nothing.
    fn on_peer_holds(&mut self, now: Instant, address: IpAddr) {
        if self.holder.advertised.is_none() || self.adverts_blocked() {
            self.follow(now, address);
        }
        if self.holder.address == Some(address) {
            self.holder.channel_closed = None;
        }
    }

    fn on_channel_closed(&mut self, now: Instant, address: IpAddr) {
        if self.holder.address == Some(address) {
            self.holder.channel_closed = Some(now);
            self.next_probe = now;
        }
    }

    fn follow(&mut self, now: Instant, address: IpAddr) {
        if self.holder.address != Some(address) {
            self.holder = KnownHolder::new(Some(address), now);
        }
    }
}
