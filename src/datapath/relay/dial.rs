//! Gets a client a backend connection: tries another at once after a failure, and races a slow
//! attempt. Nothing is read from the client meanwhile, so every retry is safe.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::epoll::EventFlags;
use rustix::io::Errno;
use socket2::{Domain, Socket, Type};

use super::context::{Context, Leg};
use super::ending::Rejection;
use super::side::Side;
use crate::pool::{BackendId, Choice, Client, ConnectError, Target};

/// How long an attempt runs alone: far above a LAN's round trip, far below a resent SYN's 1 s.
const RACE_DELAY: Duration = Duration::from_millis(50);

pub(super) struct Attempt {
    pub side: Side,
    pub target: Arc<Target>,
    pub leg: Leg,
    deadline: Instant,
}

pub(super) struct Dial {
    client: Client,
    slot: usize,
    pending: Vec<Attempt>,
    tried: Vec<BackendId>,
    /// Those among `tried` that failed by their own fault.
    failed: Vec<BackendId>,
    /// When to start one more attempt.
    next_attempt: Option<Instant>,
    /// When to stop waiting for a full backend.
    patience: Instant,
    rejection: Rejection,
}

impl Dial {
    pub fn start(client: Client, slot: usize, target: Arc<Target>, context: &Context) -> Self {
        let mut dial = Self {
            client,
            slot,
            pending: Vec::with_capacity(1),
            tried: Vec::new(),
            failed: Vec::new(),
            next_attempt: None,
            patience: context.now + context.settings.queue_timeout,
            rejection: Rejection::ConnectFailed,
        };
        dial.attempt(target, context);
        dial.advance(context);
        dial
    }

    /// When [`Self::advance`] is next due, or why the client has to be turned away.
    pub fn deadline(&self) -> Result<Instant, Rejection> {
        let timeouts = self.pending.iter().map(|attempt| attempt.deadline);
        timeouts
            .chain(self.next_attempt)
            .min()
            .ok_or(self.rejection)
    }

    /// Returns the attempt, if this event is its success.
    pub fn on_event(&mut self, leg: Leg, events: EventFlags, context: &Context) -> Option<Attempt> {
        let index = self.pending.iter().position(|one| one.leg == leg)?;
        let mut attempt = self.pending.remove(index);
        if events.intersects(EventFlags::ERR | EventFlags::HUP) {
            let error = attempt.side.socket.take_error().ok().flatten();
            let error = error.map_or(ConnectError::Refused, |error| classify(&error));
            self.fail(&attempt.target, error, context);
            self.advance(context);
            return None;
        }
        attempt.side.note(events);
        self.cancel(context);
        context.shared.pool.decide(|balancer| {
            balancer.connected(self.client, attempt.target.id, &self.failed, context.now);
        });
        Some(attempt)
    }

    /// Ends the attempts that have timed out, and starts those that are due.
    pub fn advance(&mut self, context: &Context) {
        let now = context.now;
        while let Some(index) = self.pending.iter().position(|one| one.deadline <= now) {
            let late = self.pending.remove(index);
            self.fail(&late.target, ConnectError::Timeout, context);
        }
        while self.next_attempt.take_if(|due| *due <= now).is_some()
            && self.tried.len() <= context.settings.retries
        {
            let pending = self.pending.first().map(|attempt| attempt.target.id);
            let shared = &context.shared;
            match shared
                .pool
                .decide(|balancer| balancer.choose_another(self.client, &self.tried, pending, now))
            {
                Choice::Backend(target) => self.attempt(target, context),
                Choice::Full if now < self.patience => self.next_attempt = Some(now + RACE_DELAY),
                Choice::Full => self.rejection = Rejection::QueueTimeout,
                Choice::Nothing => {}
            }
        }
    }

    /// Gives up the attempts that are still running.
    pub fn cancel(&mut self, context: &Context) {
        for attempt in self.pending.drain(..) {
            context
                .shared
                .pool
                .decide(|balancer| balancer.abandon(self.client, &attempt.target, None));
            context.shared.wake_queue();
        }
    }

    fn attempt(&mut self, target: Arc<Target>, context: &Context) {
        self.tried.push(target.id);
        let leg = Leg(self.tried.len() as u16);
        match self.connect(&target, leg, context) {
            Ok(socket) => {
                self.next_attempt = Some(context.now + RACE_DELAY);
                self.pending.push(Attempt {
                    side: Side::new(socket),
                    target,
                    leg,
                    deadline: context.now + context.settings.connect_timeout,
                });
            }
            Err(error) => self.fail(&target, classify(&error), context),
        }
    }

    fn connect(&self, target: &Target, leg: Leg, context: &Context) -> io::Result<Socket> {
        let domain = Domain::for_address(target.address);
        let socket = Socket::new(domain, Type::STREAM.nonblocking(), None)?;
        if !context
            .shared
            .descriptors
            .may_keep_for(self.client, &socket)
        {
            return Err(Errno::MFILE.into());
        }
        socket.set_tcp_nodelay(true)?;
        match rustix::net::connect(&socket, &target.address) {
            Ok(()) | Err(Errno::INPROGRESS) => {}
            Err(error) => return Err(error.into()),
        }
        context.register(&socket, self.slot, leg)?;
        Ok(socket)
    }

    fn fail(&mut self, target: &Target, error: ConnectError, context: &Context) {
        let shared = &context.shared;
        shared
            .pool
            .decide(|balancer| balancer.abandon(self.client, target, Some(error)));
        shared.wake_queue();
        match error {
            ConnectError::Local => self.rejection = Rejection::OutOfResources,
            _ => self.failed.push(target.id),
        }
        self.next_attempt = Some(context.now);
    }
}

fn classify(error: &io::Error) -> ConnectError {
    match Errno::from_io_error(error) {
        Some(Errno::CONNREFUSED | Errno::CONNRESET | Errno::PIPE) => ConnectError::Refused,
        Some(Errno::TIMEDOUT) => ConnectError::Timeout,
        Some(
            Errno::MFILE
            | Errno::NFILE
            | Errno::NOMEM
            | Errno::NOBUFS
            | Errno::NOSPC
            | Errno::ADDRNOTAVAIL
            | Errno::ADDRINUSE
            | Errno::AGAIN,
        ) => ConnectError::Local,
        _ => ConnectError::Unreachable,
    }
}
