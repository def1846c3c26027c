//! Takes calls, and keeps those that have proved nothing yet from costing much.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use socket2::SockRef;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep};

use super::greeting::{self, Greeted, Identity};
use super::shared::Shared;
use super::{Event, Failure, PeerId, session};

const BACKLOG: i32 = 1024;
/// The most unauthenticated connections at once.
pub const MAX_HANDSHAKES: usize = 64;
pub const MAX_HANDSHAKES_PER_SOURCE_PER_SECOND: u32 = 50;
/// For all addresses outside `nodes` together.
const MAX_STRANGERS_PER_SECOND: u32 = 200;
/// Out of descriptors, `accept` fails at once and would spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// The bound peer port. Binding needs no runtime, so a failure can stop the daemon early.
#[derive(Debug)]
pub struct Listener(std::net::TcpListener);

impl Listener {
    /// Listens on every address of both families, or of IPv4 on a host without IPv6.
    pub fn bind(port: u16) -> anyhow::Result<Self> {
        Self::bind_to((Ipv6Addr::UNSPECIFIED, port).into())
    }

    pub fn bind_to(address: SocketAddr) -> anyhow::Result<Self> {
        let socket = crate::listen::open(address, BACKLOG, |socket| {
            greeting::tune(SockRef::from(socket))
        });
        Ok(Self(
            socket
                .map_err(|error| explain(&error, address.port()))?
                .into(),
        ))
    }

    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }
}

fn explain(error: &io::Error, port: u16) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::AddrInUse => anyhow!(
            "the peer port {port} is in use; stop the program that `ss -ltnp 'sport = :{port}'` \
             names, or change `peerPort` on every node"
        ),
        _ => anyhow!("cannot listen on the peer port {port}: {error}; check `peerPort`"),
    }
}

pub async fn serve(listener: Listener, shared: Arc<Shared>) {
    let listener = match TcpListener::from_std(listener.0) {
        Ok(listener) => listener,
        Err(error) => {
            tracing::error!("cannot take calls from peers: {error}; restart kubeha-lb");
            return;
        }
    };
    let mut rate = Rate::new(Instant::now());
    let mut handshakes = Handshakes::default();
    loop {
        let Ok((tcp, remote)) = listener.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let source = remote.ip().to_canonical();
        let setup = shared.setup();
        let is_node = setup.settings.others().any(|node| node.address.0 == source);
        if rate.admits(source, is_node, Instant::now()) {
            handshakes.make_room();
            let task = shared.spawn(take_call(tcp, source, shared.clone()));
            handshakes.0.push(Handshake {
                source,
                is_node,
                task,
            });
        }
        tokio::task::yield_now().await;
    }
}

async fn take_call(tcp: TcpStream, source: IpAddr, shared: Arc<Shared>) {
    let setup = shared.setup();
    let instance = shared.instance;
    let turn_away = move |shared: &Shared, failure: Failure| {
        let setup = shared.setup();
        shared
            .roster()
            .turned_away(source, failure, &setup.settings);
    };
    match greeting::answer(tcp, source, &setup, Identity::Daemon { instance }).await {
        Ok(Greeted { theirs, .. }) if theirs.farewell => {
            let (address, name) = (theirs.address_or(source), theirs.name);
            // Nobody listens only while the daemon is stopping.
            let _ = (shared
                .events
                .send(Event::Farewell(PeerId { name, address })))
            .await;
        }
        Ok(greeted) if greeted.theirs.probe => {}
        // In a task of its own, it no longer counts as a handshake and cannot be evicted.
        Ok(greeted) => {
            shared.clone().spawn(async move {
                match session::establish(greeted, &shared).await {
                    Ok(()) | Err(Failure::Duplicate | Failure::Declined(_)) => {}
                    Err(failure) => turn_away(&shared, failure),
                }
            });
        }
        Err(failure) => turn_away(&shared, failure),
    }
}

/// Counts calls in windows of a second, since each costs a signature.
struct Rate {
    since: Instant,
    by_source: HashMap<IpAddr, u32>,
    strangers: u32,
}

impl Rate {
    fn new(now: Instant) -> Self {
        Self {
            since: now,
            by_source: HashMap::new(),
            strangers: 0,
        }
    }

    fn admits(&mut self, source: IpAddr, is_node: bool, now: Instant) -> bool {
        if now - self.since >= Duration::from_secs(1) {
            *self = Self::new(now);
        }
        if !is_node && self.strangers >= MAX_STRANGERS_PER_SECOND {
            return false;
        }
        let calls = self.by_source.entry(source).or_default();
        if *calls >= MAX_HANDSHAKES_PER_SOURCE_PER_SECOND {
            return false;
        }
        *calls += 1;
        self.strangers += u32::from(!is_node);
        true
    }
}

struct Handshake {
    source: IpAddr,
    is_node: bool,
    task: AbortHandle,
}

/// Oldest first.
#[derive(Default)]
struct Handshakes(Vec<Handshake>);

impl Handshakes {
    /// Evicts rather than refuses, so that idle connections cannot lock anyone out. The first to
    /// go is the oldest of the source that holds the most, a stranger before a node.
    fn make_room(&mut self) {
        self.0.retain(|handshake| !handshake.task.is_finished());
        if self.0.len() < MAX_HANDSHAKES {
            return;
        }
        let held_by = |source| self.0.iter().filter(|it| it.source == source).count();
        let oldest_last = self.0.iter().enumerate().rev();
        let victim = oldest_last.max_by_key(|(_, it)| (held_by(it.source), !it.is_node));
        if let Some((index, _)) = victim {
            self.0.remove(index).task.abort();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    #[test]
    fn strangers_use_up_neither_a_nodes_calls_nor_the_next_second() {
        let now = Instant::now();
        let mut rate = Rate::new(now);
        let stranger = |index: u32| IpAddr::from(Ipv4Addr::from(0xc612_0000 + index));
        let admitted = (0..10_000).filter(|index| rate.admits(stranger(*index), false, now));
        assert_eq!(admitted.count(), MAX_STRANGERS_PER_SECOND as usize);

        let node = IpAddr::from([192, 0, 2, 11]);
        let admitted = (0..1000).filter(|_| rate.admits(node, true, now)).count();
        assert_eq!(admitted, MAX_HANDSHAKES_PER_SOURCE_PER_SECOND as usize);
        assert!(rate.admits(stranger(0), false, now + Duration::from_secs(1)));
    }
}
