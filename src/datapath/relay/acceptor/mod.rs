//! Accepts clients, queues them while the limits are reached, and deals them to the workers.

mod limit;

use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use socket2::Socket;

use super::backlog;
use super::census::Census;
use super::client::ClientSocket;
use super::context::{Context, Token};
use super::ending::{Ending, Rejection};
use super::line::Line;
use super::listeners::BACKLOG;
use super::shared::Command;
use crate::datapath::access_log::Served;
use crate::pool::{Choice, Target};
use crate::sync::lock;

/// The most clients accepted before open connections get their turn.
const BURST: usize = 64;
/// How long accepting rests when the kernel can't give us a socket.
const PAUSE: Duration = Duration::from_millis(50);
/// How long the clients of a VIP that is being released are turned away: time enough to delete the address. One
/// that got in meanwhile would be left hanging.
const RELEASE_TIME: Duration = Duration::from_millis(100);
/// Handing a client to another thread costs a wake-up, so the acceptor's own worker keeps it unless
/// it has this many more than the idlest.
const HANDOVER_MARGIN: usize = 2;

pub(super) struct Acceptor {
    /// Turns in a row on which clients were waiting to be accepted.
    busy_turns: usize,
    paused_until: Option<Instant>,
    releasing: Option<(Vec<IpAddr>, Instant)>,
    queue: Line,
    /// Clients that can't be queued. The next census makes room for them, or they are turned away.
    overflow: Line,
    census: Census,
    pub wants_census: bool,
    next_verification: Instant,
    /// Clients for the acceptor's own worker.
    pub admitted: VecDeque<(ClientSocket, Arc<Target>)>,
}

impl Acceptor {
    pub fn new(context: &Context) -> io::Result<Self> {
        register(&context.shared.listeners(), context)?;
        Ok(Self {
            busy_turns: 0,
            paused_until: None,
            releasing: None,
            queue: Line::default(),
            overflow: Line::default(),
            census: Census::new(context.now),
            wants_census: false,
            next_verification: context.now,
            admitted: VecDeque::new(),
        })
    }

    pub fn deadline(&self, context: &Context) -> Option<Instant> {
        let first = self.queue.first();
        let expiry = first.map(|client| client.arrived + context.settings.queue_timeout);
        [expiry, self.paused_until, self.next_census()]
            .into_iter()
            .flatten()
            .min()
    }

    pub fn turn(&mut self, has_callers: bool, context: &Context) {
        if self
            .paused_until
            .take_if(|end| *end <= context.now)
            .is_some()
        {
            self.listen_for(EventFlags::IN, context);
        }
        // The listeners are level-triggered, so a lone client costs no accept that finds nothing.
        // The burst doubles for as long as they stay readable.
        self.busy_turns = if has_callers { self.busy_turns + 1 } else { 0 };
        if has_callers {
            let burst = 1 << (self.busy_turns - 1).min(BURST.ilog2() as usize);
            self.accept(burst, context);
        }
        self.serve_queue(context);
        if self.next_census().is_some_and(|at| at <= context.now) {
            self.wants_census = false;
            self.census.start(&context.shared, context.now);
        }
    }

    /// Resets the clients of `vips` that no worker has yet, and those about to arrive.
    pub fn turn_away(&mut self, vips: &[IpAddr], context: &Context) {
        self.releasing = Some((vips.to_vec(), context.now + RELEASE_TIME));
        for line in [&mut self.queue, &mut self.overflow] {
            for client in line.take_all() {
                match client.dialled(vips) {
                    Some(_) => close(client, Ending::VipMoved, context),
                    None => line.push(client),
                }
            }
        }
        self.publish_queue(context);
        self.accept(BACKLOG as usize, context);
    }

    /// Takes in the clients that wait at the present listeners, and closes those.
    pub fn listen(&mut self, listeners: Vec<Socket>, context: &Context) {
        if let Err(error) = register(&listeners, context) {
            return tracing::error!(
                "cannot use the relay's new listeners: {error}; restart this node"
            );
        }
        self.accept(BACKLOG as usize, context);
        *lock(&context.shared.listeners) = listeners.into();
    }

    fn accept(&mut self, burst: usize, context: &Context) {
        self.releasing.take_if(|(_, end)| *end <= context.now);
        for listener in context.shared.listeners().iter() {
            for _ in 0..burst {
                match backlog::accept(listener) {
                    Ok(Some((socket, address))) => self.receive(socket, address, context),
                    Ok(None) => {}
                    Err(Errno::AGAIN) => {
                        self.busy_turns = 0;
                        break;
                    }
                    Err(_) => return self.pause(context),
                }
            }
        }
    }

    /// The backlog holds the clients meanwhile. Without a pause the loop would spin.
    fn pause(&mut self, context: &Context) {
        context.shared.descriptors.refresh();
        self.paused_until = Some(context.now + PAUSE);
        self.listen_for(EventFlags::empty(), context);
    }

    fn listen_for(&self, events: EventFlags, context: &Context) {
        for listener in context.shared.listeners().iter() {
            epoll::modify(&context.epoll, listener, Token::Listener.into(), events)
                .expect("the listener was registered at the start");
        }
    }

    pub fn receive(&mut self, socket: Socket, address: SocketAddr, context: &Context) {
        let (settings, shared) = (&context.settings, &*context.shared);
        let client = ClientSocket::accept(
            socket,
            address,
            settings,
            &shared.counters,
            &shared.pool.journal,
            context.now,
        );
        self.place(client, context);
    }

    /// Serves a client, has it wait, or turns it away.
    pub fn place(&mut self, mut client: ClientSocket, context: &Context) {
        if let Some((vips, _)) = &self.releasing
            && client.dialled(vips).is_some()
        {
            return close(client, Ending::VipMoved, context);
        }
        let descriptors = &context.shared.descriptors;
        client.lacks_resources |= !descriptors.may_keep_for(client.kind, &client.side.socket);
        let must_wait = client.lacks_resources || (!self.queue.is_empty() && !client.is_witness());
        let waiting = match must_wait {
            true => Some(client),
            false => self.admit(client, context),
        };
        match waiting {
            Some(client) if client.is_witness() && client.lacks_resources => {
                reject(client, Rejection::OutOfResources, context);
            }
            Some(client) => self.hold(client, context),
            None => {}
        }
    }

    /// Gives the client back if it has to wait.
    fn admit(&mut self, client: ClientSocket, context: &Context) -> Option<ClientSocket> {
        let shared = &context.shared;
        match shared
            .pool
            .decide(|balancer| balancer.admit(client.kind, context.now))
        {
            Choice::Full => return Some(client),
            Choice::Nothing => reject(client, Rejection::NoBackend, context),
            Choice::Backend(target) => {
                let load = |index: &usize| {
                    let margin = if *index == 0 { 0 } else { HANDOVER_MARGIN - 1 };
                    shared.workers[*index].connections.load(Relaxed) + margin
                };
                let idlest = (0..shared.workers.len()).min_by_key(load).unwrap_or(0);
                shared.workers[idlest].connections.fetch_add(1, Relaxed);
                match idlest {
                    0 => self.admitted.push_back((client, target)),
                    _ => shared.workers[idlest].send(Command::Serve(client, target)),
                }
            }
        }
        None
    }

    fn serve_queue(&mut self, context: &Context) {
        if self.queue.is_empty() {
            return;
        }
        while let Some(client) = self.queue.take_first() {
            let Some(client) = self.admit(client, context) else {
                continue;
            };
            if context.now < client.arrived + context.settings.queue_timeout {
                self.queue.put_back(client);
                break;
            }
            reject(client, Rejection::QueueTimeout, context);
        }
        if self.queue.is_empty() {
            // Gives back the memory.
            self.queue = Line::default();
        }
        self.publish_queue(context);
    }

    fn publish_queue(&self, context: &Context) {
        let (counters, length) = (&context.shared.counters, self.queue.len() as u64);
        counters.queued.store(length, SeqCst);
        counters.queued_peak.fetch_max(length, Relaxed);
    }
}

fn register(listeners: &[Socket], context: &Context) -> io::Result<()> {
    for listener in listeners {
        let token = EventData::from(Token::Listener);
        epoll::add(&context.epoll, listener, token, EventFlags::IN)?;
    }
    Ok(())
}

fn close(client: ClientSocket, ending: Ending, context: &Context) {
    client.close(
        ending,
        Served::default(),
        &context.settings,
        &context.shared.counters,
        &context.shared.pool.journal,
    );
}

fn reject(client: ClientSocket, rejection: Rejection, context: &Context) {
    close(client, Ending::Rejected(rejection), context);
}
