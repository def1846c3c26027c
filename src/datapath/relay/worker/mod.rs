//! One relay thread: an epoll loop over its share of the connections.

mod room;
mod upkeep;

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, Event, EventFlags};
use rustix::io::Errno;
use slab::Slab;

use super::acceptor::Acceptor;
use super::client::ClientSocket;
use super::connection::Connection;
use super::context::{Context, Leg, Token};
use super::ending::{Ending, Need, Rejection};
use super::flow::SCRATCH_BYTES;
use super::settings::Settings;
use super::shared::{Command, Mailbox, Shared, VipRelease};
use crate::pool::{Cause, Client, Eviction, Target};
use upkeep::Upkeep;

const EVENTS_PER_TURN: usize = 256;

pub(super) struct Worker {
    index: usize,
    context: Context,
    acceptor: Option<Acceptor>,
    /// Boxed, so that a storm's memory can be freed while a few of its connections live on.
    connections: Slab<Box<Connection>>,
    timers: BTreeSet<(Instant, usize)>,
    /// Slots with more to move than one turn allows.
    unfinished: Vec<usize>,
    upkeep: Upkeep,
    scratch: Vec<u8>,
}

impl Worker {
    pub fn new(index: usize, shared: Arc<Shared>, settings: Settings) -> io::Result<Self> {
        let epoll = epoll::create(CreateFlags::CLOEXEC)?;
        let (waker, events) = (
            &shared.workers[index].waker,
            EventFlags::IN | EventFlags::ET,
        );
        epoll::add(&epoll, waker, Token::Waker.into(), events)?;
        let context = Context {
            shared,
            settings,
            epoll,
            now: Instant::now(),
        };
        Ok(Self {
            index,
            acceptor: (index == 0).then(|| Acceptor::new(&context)).transpose()?,
            context,
            connections: Slab::new(),
            timers: BTreeSet::new(),
            unfinished: Vec::new(),
            upkeep: Upkeep::default(),
            scratch: vec![0; SCRATCH_BYTES],
        })
    }

    pub fn run(mut self) {
        let mut events = Vec::with_capacity(EVENTS_PER_TURN);
        loop {
            let timeout = self
                .timeout()
                .and_then(|time| Timespec::try_from(time).ok());
            events.clear();
            match epoll::wait(
                &self.context.epoll,
                spare_capacity(&mut events),
                timeout.as_ref(),
            ) {
                _ if self.context.shared.is_closed.load(Relaxed) => {
                    return self.end_where(Ending::Evicted(Cause::Operator), |_| true);
                }
                Ok(_) | Err(Errno::INTR) => self.turn(&events),
                Err(error) => unreachable!("epoll_wait fails only on bad arguments: {error}"),
            }
        }
    }

    fn mailbox(&self) -> &Mailbox {
        &self.context.shared.workers[self.index]
    }

    fn timeout(&self) -> Option<Duration> {
        if !self.unfinished.is_empty() {
            return Some(Duration::ZERO);
        }
        let acceptor = self
            .acceptor
            .as_ref()
            .and_then(|acceptor| acceptor.deadline(&self.context));
        let timer = self.timers.first().map(|(due, _)| *due);
        let deadline = acceptor.into_iter().chain(timer).min()?;
        // The kernel takes at most 2^31 ms.
        Some((deadline - self.context.now).min(Duration::from_secs(3600)))
    }

    /// Slots are filled only after the events, so no event can be taken for a newcomer's.
    fn turn(&mut self, events: &[Event]) {
        self.context.now = Instant::now();
        let unfinished = std::mem::take(&mut self.unfinished);
        let (mut was_woken, mut has_callers) = (false, false);
        for event in events {
            match Token::from(event.data) {
                Token::Waker => was_woken = true,
                Token::Listener => has_callers = true,
                Token::Connection { slot, leg } => {
                    if let Some(connection) = self.connections.get_mut(slot) {
                        connection.note(leg, event.flags, &self.context);
                        if !connection.awaits_turn {
                            self.advance(slot);
                        }
                    }
                }
            }
        }
        for slot in unfinished {
            if let Some(connection) = self.connections.get_mut(slot) {
                connection.awaits_turn = false;
                self.advance(slot);
            }
        }
        while let Some(&(due, slot)) = self.timers.first()
            && due <= self.context.now
        {
            self.advance(slot);
        }
        if was_woken {
            for command in self.mailbox().take() {
                self.execute(command);
            }
        }
        self.use_acceptor(|acceptor, context| acceptor.turn(has_callers, context));
    }

    fn use_acceptor(&mut self, action: impl FnOnce(&mut Acceptor, &Context)) {
        if let Some(acceptor) = &mut self.acceptor {
            action(acceptor, &self.context);
        }
        while let Some((client, target)) = self
            .acceptor
            .as_mut()
            .and_then(|acceptor| acceptor.admitted.pop_front())
        {
            self.serve(client, target);
        }
    }

    fn serve(&mut self, client: ClientSocket, target: Arc<Target>) {
        let slot = self.connections.vacant_key();
        let registered = self
            .context
            .register(&client.side.socket, slot, Leg::CLIENT);
        let connection = Connection::new(client, slot, target, &self.context);
        self.connections.insert(Box::new(connection));
        self.upkeep.unsettled.push(slot);
        match registered {
            Ok(()) => self.advance(slot),
            Err(_) => self.end(slot, Ending::Rejected(Rejection::OutOfResources)),
        }
    }

    fn advance(&mut self, slot: usize) {
        let connection = &mut self.connections[slot];
        let timer = match connection.advance(&mut self.scratch, &self.context) {
            Need::End(ending) => return self.end(slot, ending),
            Need::WakeAt(due) => Some(due),
            Need::Events => None,
            Need::AnotherTurn => {
                connection.awaits_turn = true;
                self.unfinished.push(slot);
                None
            }
        };
        if timer != connection.timer {
            if let Some(old) = std::mem::replace(&mut connection.timer, timer) {
                self.timers.remove(&(old, slot));
            }
            self.timers.extend(timer.map(|due| (due, slot)));
        }
    }

    fn end(&mut self, slot: usize, ending: Ending) {
        self.remove(slot).end(ending, &self.context);
    }

    fn remove(&mut self, slot: usize) -> Box<Connection> {
        let connection = self.connections.remove(slot);
        if let Some(due) = connection.timer {
            self.timers.remove(&(due, slot));
        }
        self.mailbox().connections.fetch_sub(1, Relaxed);
        connection
    }

    fn end_where(&mut self, ending: Ending, mut is_due: impl FnMut(&Connection) -> bool) {
        let due = self.connections.iter().filter(|(_, one)| is_due(one));
        for slot in due.map(|(slot, _)| slot).collect::<Vec<_>>() {
            self.end(slot, ending);
        }
    }

    fn execute(&mut self, command: Command) {
        match command {
            Command::Receive(socket, address) => {
                self.use_acceptor(|acceptor, context| acceptor.receive(socket, address, context));
            }
            Command::Serve(client, target) => self.serve(client, target),
            Command::Listen(listeners) => {
                self.use_acceptor(|acceptor, context| acceptor.listen(listeners, context));
            }
            Command::Return(client) => {
                self.use_acceptor(|acceptor, context| acceptor.place(client, context));
            }
            Command::WantCensus => self.use_acceptor(|acceptor, _| acceptor.wants_census = true),
            Command::Census => self.answer_census(),
            Command::Occupants(answer) => {
                self.use_acceptor(|acceptor, context| acceptor.on_census(answer, context));
            }
            Command::GiveWay(place, newcomer) => self.give_way(place, newcomer),
            Command::Configure(settings) => self.context.settings = settings,
            Command::Evict(eviction) => self.evict(&eviction),
            Command::ResetClients(release) => self.reset_clients(&release),
            Command::VerifyClients => self.verify_clients(),
            Command::Housekeeping => self.do_housekeeping(),
        }
    }

    fn evict(&mut self, eviction: &Eviction) {
        let (shared, now) = (self.context.shared.clone(), self.context.now);
        self.end_where(Ending::Evicted(eviction.cause), |connection| {
            if eviction.remaining() == 0 || !connection.is_relayed_to(&eviction.target) {
                return false;
            }
            match (eviction.cause, connection.client.kind) {
                (Cause::Rebalanced, Client::Witness(_)) => false,
                (Cause::Rebalanced, Client::Regular(ip)) => {
                    let move_client =
                        || shared.pool.decide(|balancer| balancer.move_client(ip, now));
                    eviction.claim_one().then(move_client).is_some()
                }
                _ => eviction.claim_one(),
            }
        });
    }

    /// The acceptor's worker hears first and tells the others, so no client is in transit between.
    fn reset_clients(&mut self, release: &Arc<VipRelease>) {
        let vips = &release.vips;
        if self.acceptor.is_some() {
            self.use_acceptor(|acceptor, context| acceptor.turn_away(vips, context));
            for other in &self.context.shared.workers[1..] {
                other.send(Command::ResetClients(release.clone()));
            }
        }
        self.end_where(Ending::VipMoved, |one| one.client.dialled(vips).is_some());
    }
}
