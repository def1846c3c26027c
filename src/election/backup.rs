//! A backup's view of the holder: VRRP's master-down timer, and the witness that runs beside it.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::context::Context;
use super::timing::{BEACON_TRUST, FAST_PROBE, NO_BACKEND_PATIENCE, SILENCE_PATIENCE, SLOW_PROBE};
use super::{Action, Event, Neighbour, ProbeResult, Reason};
use crate::model::{Advert, Capacity, Role};

/// RFC 9568 §6.1: this priority owns the address, and always preempts.
const OWNER_PRIORITY: u8 = 255;
/// The wait after a first look that was not accepted.
const LOOK_AGAIN: Duration = Duration::from_secs(5);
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
    advertised: bool,
    accepted: bool,
    served: bool,
    channel_closed: Option<Instant>,
    /// One probe while all is well shows that a later refusal is not a firewall's.
    first_look: Option<Instant>,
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
            advertised: false,
            accepted: false,
            served: false,
            channel_closed: None,
            first_look: address.map(|_| now + SLOW_PROBE),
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
            false => self.holder.advertised.then_some(Reason::HolderAdvertises),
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
        self.holder.first_look = self.holder.first_look.map(|_| now + SLOW_PROBE);
        self.holder.outranked_since = self.holder.outranked_since.map(|_| now);
    }

    /// Returns the reason to claim the VIP, if there is one. A backup that `is_wary` ignores a
    /// call to take over, which may be stale.
    pub fn on_event(
        &mut self,
        now: Instant,
        event: &Event,
        is_wary: bool,
        context: &Context,
        out: &mut Vec<Action>,
    ) -> Option<Reason> {
        match *event {
            Event::Timer => return self.on_timer(now, context, out),
            Event::Advert(_, Ok(Advert { priority: 0, .. })) | Event::TakeOver { .. }
                if is_wary => {}
            Event::Advert(from, Ok(Advert { priority: 0, .. })) => self.on_resignation(now, from),
            Event::Advert(from, Ok(ref advert)) => {
                self.on_advert(now, from, advert, context.settings.me.priority);
            }
            Event::VipProbed { asked, result } => self.on_probe_result(now, asked, result),
            Event::Arp {
                from,
                is_announcement: true,
            } if context.is_outranked_by(from).is_some() => {
                self.on_announcement(now, from);
            }
            Event::PeerSpoke(address, peer) if peer.role == Role::Holder => {
                self.on_peer_holds(now, address)
            }
            Event::PeerLost {
                address,
                closed: true,
            } => self.on_channel_closed(now, address),
            Event::TakeOver { from } if self.holder().is_none_or(|holder| holder == from) => {
                return Some(Reason::AskedToTakeOver);
            }
            _ => {}
        }
        None
    }

    fn on_advert(&mut self, now: Instant, from: IpAddr, advert: &Advert, ours: u8) {
        let (priority, interval) = (advert.priority, advert.interval);
        self.follow(now, from);
        self.holder.advertised = true;
        // Only one that was already on its way can come from a holder that has died.
        self.holder
            .channel_closed
            .take_if(|at| now > *at + interval / 2);
        self.interval = interval;
        self.quiet_since = now;
        self.evidence = Evidence::default();
        self.next_probe = now + interval * 3 / 2;
        let since = self.holder.outranked_since.unwrap_or(now);
        self.holder.outranked_since = (priority < ours).then_some(since);
    }

    /// RFC 9568 §6.4.2: after priority 0, only the skew is waited.
    fn on_resignation(&mut self, now: Instant, from: IpAddr) {
        self.follow(now, from);
        self.evidence.resigned.get_or_insert(now);
    }

    fn on_probe_result(&mut self, now: Instant, asked: Instant, result: ProbeResult) {
        if asked >= self.holder.known_since {
            self.holder.accepted |= result != ProbeResult::Refused;
            self.holder.served |= result == ProbeResult::Served;
            self.holder.first_look.take_if(|_| self.holder.accepted);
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

    /// Until an advertisement is overdue, a probe is only a first look and decides nothing.
    fn overdue_after(&self) -> Duration {
        match self.holder.advertised && self.holder.channel_closed.is_none() {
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
        if !self.holder.advertised || self.adverts_blocked() {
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

    pub fn deadline(&self, context: &Context) -> Instant {
        let probe = self
            .next_probe
            .min(self.holder.first_look.unwrap_or(self.next_probe));
        probe.min(self.next_claim(context).0)
    }

    /// Returns the reason to claim, if the time has come.
    fn on_timer(
        &mut self,
        now: Instant,
        context: &Context,
        out: &mut Vec<Action>,
    ) -> Option<Reason> {
        if now >= self.next_probe {
            self.evidence.first_asked.get_or_insert(now);
        }
        let (at, reason) = self.next_claim(context);
        if now >= at {
            return Some(reason);
        }
        let is_first_look = self.holder.first_look.is_some_and(|at| now >= at);
        if is_first_look {
            self.holder.first_look = Some(now + LOOK_AGAIN);
        }
        if now >= self.next_probe {
            let is_stuck = self
                .evidence
                .silent
                .is_some_and(|span| now > span.first + SILENCE_PATIENCE);
            self.next_probe = now + if is_stuck { SLOW_PROBE } else { FAST_PROBE };
            out.push(Action::Witness(context.settings.service));
        } else if is_first_look {
            out.push(Action::Witness(context.settings.service));
        }
        None
    }

    fn next_claim(&self, context: &Context) -> (Instant, Reason) {
        let failure = self.failure(context);
        let preemption = self.preemption(context).filter(|at| *at < failure.0);
        let (at, reason) = preemption.map_or(failure, |at| (at, Reason::Preempted));
        (at + context.stagger(self.holder.address), reason)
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
        let master_down = self.master_down(context);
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
            let is_ready = context.capacity == Some(Capacity::Ready);
            ailing(
                span,
                is_ready,
                since(span) + NO_BACKEND_PATIENCE,
                Reason::HolderHasNoBackend,
            )
        };
        let announced = self.announced.map(|(_, at)| at);
        let frozen = |span: Span| {
            let mut give_up = since(span) + SILENCE_PATIENCE;
            // Where advertisements weren't arriving anyway, their absence says nothing: only the
            // beacon tells a frozen holder from one whose backends are slow.
            if !self.holder.advertised || announced > Some(self.quiet_since + master_down) {
                give_up = give_up.max(announced.unwrap_or(self.holder.known_since) + BEACON_TRUST);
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
        let is_allowed = !context.leaving && context.spared != Some(holder) && !does_harm;
        let since = self.holder.outranked_since.filter(|_| is_allowed)?;
        Some(since + delay.max(self.master_down(context)))
    }
}
