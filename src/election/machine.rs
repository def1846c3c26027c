//! The roles, and the moves between them.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::handover::Handover;
use super::isolation::Isolation;
use super::settings::Situation;
use super::tenure::Tenure;
use super::timing::{OVERLAP, PAUSE};
use super::watch::Watch;
use super::{Action, Event, Rank, Reason, Settings, Speaker};
use crate::model::Role;

#[derive(Debug)]
pub struct Election {
    situation: Situation,
    state: State,
    reason: Reason,
    is_stopping: bool,
    /// When the caller was told to come back. Coming much later reveals a pause.
    deadline: Option<Instant>,
    /// Until then, a call to take over may have been waiting since before a pause.
    wary_until: Instant,
}

#[derive(Debug)]
enum State {
    Backup(Watch),
    Holder(Tenure),
    /// A successor has the VIP, and this node keeps it until clients have learnt that.
    Departing {
        until: Instant,
        watch: Watch,
    },
    Fault,
    Stopped,
}

impl Election {
    pub fn new(now: Instant, settings: Settings) -> Self {
        let situation = Situation {
            settings,
            capacity: None,
            capacity_since: now,
            peers: BTreeMap::new(),
            isolation: Isolation::default(),
            leaving: false,
            spared: None,
        };
        Self {
            state: State::Backup(Watch::new(now, &situation)),
            situation,
            reason: Reason::Starting,
            is_stopping: false,
            deadline: Some(now),
            wary_until: now,
        }
    }

    pub fn role(&self) -> Role {
        match self.state {
            State::Backup(_) => Role::Backup,
            State::Holder(_) | State::Departing { .. } => Role::Holder,
            State::Fault | State::Stopped => Role::Fault,
        }
    }

    pub fn reason(&self) -> Reason {
        match &self.state {
            State::Backup(watch) if self.reason == Reason::Starting || watch.adverts_blocked() => {
                watch.reason().unwrap_or(self.reason)
            }
            _ => self.reason,
        }
    }

    pub fn holder(&self) -> Option<IpAddr> {
        match &self.state {
            State::Backup(watch) => watch.holder(),
            State::Holder(_) | State::Departing { .. } => Some(self.situation.settings.me.address),
            State::Fault | State::Stopped => None,
        }
    }

    pub fn is_leaving(&self) -> bool {
        self.situation.leaving || self.is_stopping
    }

    pub fn has_stopped(&self) -> bool {
        matches!(self.state, State::Stopped)
    }

    pub fn adverts_blocked(&self) -> bool {
        matches!(&self.state, State::Backup(watch) if watch.adverts_blocked())
    }

    /// A host that has kept the VIP beside this holder for longer than a lease lasts.
    pub fn stubborn_rival(&self) -> Option<Speaker> {
        match &self.state {
            State::Holder(tenure) => tenure.stubborn_rival(),
            _ => None,
        }
    }

    /// When to send [`Event::Timer`].
    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    pub fn reconfigure(&mut self, now: Instant, settings: Settings) {
        self.situation.settings = settings;
        self.deadline = self.deadline.map(|deadline| deadline.min(now));
    }

    pub fn handle(&mut self, now: Instant, event: Event) -> Vec<Action> {
        let mut out = Vec::new();
        if self.deadline.is_some_and(|deadline| now > deadline + PAUSE) {
            self.on_pause(now, &mut out);
        }
        self.note(now, &event, &mut out);
        let situation = &self.situation;
        match &mut self.state {
            State::Backup(watch) => {
                let is_wary = now < self.wary_until;
                if let Some(reason) = as_backup(watch, now, &event, is_wary, situation, &mut out) {
                    self.claim(now, reason, &event, &mut out);
                }
            }
            State::Holder(tenure) => {
                if let Some(reason) = as_holder(tenure, now, &event, situation, &mut out) {
                    self.give_way(now, reason, &event, &mut out);
                }
            }
            State::Departing { until, .. } if now >= *until => self.finish_departure(&mut out),
            State::Departing { .. } | State::Fault | State::Stopped => {}
        }
        let deadline = match &self.state {
            State::Backup(watch) => Some(watch.deadline(&self.situation)),
            State::Holder(tenure) => Some(tenure.deadline(&self.situation)),
            State::Departing { until, .. } => Some(*until),
            State::Fault | State::Stopped => None,
        };
        self.deadline = deadline.map(|deadline| deadline.max(now));
        out
    }

    fn on_pause(&mut self, now: Instant, out: &mut Vec<Action>) {
        self.wary_until = now + PAUSE;
        match &mut self.state {
            State::Backup(watch) | State::Departing { watch, .. } => watch.restart(now),
            State::Holder(tenure) => {
                if let Some(reason) = tenure.on_pause(now) {
                    self.give_way(now, reason, &Event::Timer, out);
                }
            }
            State::Fault | State::Stopped => {}
        }
    }

    /// Takes in what matters in every role.
    fn note(&mut self, now: Instant, event: &Event, out: &mut Vec<Action>) {
        let situation = &mut self.situation;
        match (event, &mut self.state) {
            (_, State::Stopped) => {}
            (Event::Capacity(capacity), _) if situation.capacity != Some(*capacity) => {
                (situation.capacity, situation.capacity_since) = (Some(*capacity), now);
            }
            (Event::PeerSpoke(address, peer), state) => {
                let is_back = situation.peers.insert(*address, *peer).is_none();
                situation.isolation.on_peer_spoke(now, *address);
                // It may have been a holder behind a partition, with clients of its own.
                if let (true, State::Holder(tenure)) = (is_back, state) {
                    tenure.reassert(now, situation, out);
                }
            }
            (Event::PeerLost { address, closed }, _) => {
                situation.peers.remove(address);
                situation
                    .isolation
                    .on_peer_lost(*address, *closed, !situation.peers.is_empty());
            }
            (Event::StepDown, _) => situation.leaving = true,
            (Event::MoveTo(address), _) => {
                situation.spared = Some(*address);
                situation.leaving &= *address != situation.settings.me.address;
            }
            (Event::Stop, state) => {
                self.is_stopping = true;
                if matches!(state, State::Backup(_) | State::Fault) {
                    (self.state, self.reason) = (State::Stopped, Reason::Stopping);
                }
            }
            (Event::Fitness(Some(unfit)), state) => {
                if let State::Holder(tenure) = state
                    && tenure.on_successor() != Some(Reason::Paused)
                {
                    out.push(Action::Advertise { priority: 0 });
                }
                if self.role() == Role::Holder {
                    out.push(Action::Release);
                }
                self.state = if self.is_stopping {
                    State::Stopped
                } else {
                    State::Fault
                };
                self.reason = Reason::Unfit(*unfit);
            }
            (Event::Fitness(None), State::Fault) => {
                (self.state, self.reason) =
                    (State::Backup(Watch::new(now, situation)), Reason::Starting);
            }
            _ => {}
        }
    }

    fn claim(&mut self, now: Instant, reason: Reason, cause: &Event, out: &mut Vec<Action>) {
        let predecessor = match cause {
            Event::TakeOver { from } => Some(*from),
            _ => None,
        };
        self.situation.spared = None;
        self.state = State::Holder(Tenure::begin(now, predecessor, &self.situation, out));
        self.reason = reason;
    }

    fn give_way(&mut self, now: Instant, reason: Reason, cause: &Event, out: &mut Vec<Action>) {
        let mut watch = Watch::new(now, &self.situation);
        as_backup(&mut watch, now, cause, true, &self.situation, out);
        let successor = watch.holder();
        if let Event::NodeAnswers { address, .. } = cause {
            // Preempting a holder that can't hear us would only start the conflict again.
            self.situation.spared = Some(*address);
        }
        // A successor that is not on the channel may be keepalived, which expects no overlap.
        let is_peer = successor.is_some_and(|address| self.situation.peers.contains_key(&address));
        let overlap = if is_peer && reason != Reason::Paused {
            OVERLAP
        } else {
            Duration::ZERO
        };
        (self.state, self.reason) = (
            State::Departing {
                until: now + overlap,
                watch,
            },
            reason,
        );
        if overlap.is_zero() {
            self.finish_departure(out);
        }
    }

    fn finish_departure(&mut self, out: &mut Vec<Action>) {
        out.push(Action::Release);
        if let State::Departing { watch, .. } = std::mem::replace(&mut self.state, State::Stopped)
            && !self.is_stopping
        {
            self.state = State::Backup(watch);
        }
    }
}

/// Returns the reason to claim the VIP, if there is one.
fn as_backup(
    watch: &mut Watch,
    now: Instant,
    event: &Event,
    is_wary: bool,
    situation: &Situation,
    out: &mut Vec<Action>,
) -> Option<Reason> {
    match *event {
        Event::Timer => return watch.on_timer(now, situation, out),
        Event::Advert { priority: 0, .. } | Event::TakeOver { .. } if is_wary => {}
        Event::Advert {
            from, priority: 0, ..
        } => watch.on_resignation(now, from),
        Event::Advert {
            from,
            priority,
            interval,
        } => {
            watch.on_advert(
                now,
                from,
                priority,
                interval,
                situation.settings.me.priority,
            );
        }
        Event::Witness { asked, finding } => watch.on_finding(now, asked, finding),
        Event::Sighting {
            speaker,
            is_announcement: true,
        } if situation.is_outranked_by(speaker).is_some() => {
            watch.on_announcement(now, speaker);
        }
        Event::PeerSpoke(address, peer) if peer.role == Role::Holder => {
            watch.on_peer_holds(now, address)
        }
        Event::PeerLost {
            address,
            closed: true,
        } => watch.on_channel_closed(now, address),
        Event::TakeOver { from } if watch.holder().is_none_or(|holder| holder == from) => {
            return Some(Reason::AskedToTakeOver);
        }
        _ => {}
    }
    None
}

/// Returns the reason to give up the VIP, if there is one.
fn as_holder(
    tenure: &mut Tenure,
    now: Instant,
    event: &Event,
    situation: &Situation,
    out: &mut Vec<Action>,
) -> Option<Reason> {
    match *event {
        Event::Timer => return tenure.on_timer(now, situation, out),
        Event::Advert {
            from: address,
            priority,
            ..
        } => {
            return tenure.on_advert(now, Rank { priority, address }, situation, out);
        }
        Event::Sighting {
            speaker,
            is_announcement,
        } => {
            return tenure.on_sighting(now, speaker, is_announcement, situation, out);
        }
        Event::NodeAnswers { address, serves } => {
            return tenure.on_node_answers(now, address, serves, situation, out);
        }
        Event::PeerSpoke(_, peer) if peer.role == Role::Holder && !peer.leaving => {
            return tenure.on_successor();
        }
        Event::AddressLost => tenure.on_address_lost(now, situation, out),
        Event::StepDown => {
            tenure.hand_over(Handover::to_anyone(now, Reason::SteppedDown, situation))
        }
        Event::Stop => tenure.hand_over(Handover::to_anyone(now, Reason::Stopping, situation)),
        Event::MoveTo(address) if address != situation.settings.me.address => {
            tenure.hand_over(Handover::to_one_of(now, Reason::SteppedDown, [address]));
        }
        _ => {}
    }
    None
}
