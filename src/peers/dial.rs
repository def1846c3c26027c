//! Calls each listed node for as long as it is not connected, and any other address once.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use socket2::SockRef;
use tokio::net::TcpSocket;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::greeting::{self, Greeted, HANDSHAKE_TIMEOUT, Identity};
use super::shared::{Setup, Shared};
use super::{Failure, Settings, session};
use crate::config::Node;

const FIRST_RETRY: Duration = Duration::from_millis(50);
/// Also the time that a connect may take: a fresh SYN comes sooner than the kernel's second.
const SLOWEST_RETRY: Duration = Duration::from_millis(500);
/// Only an operator can mend a secret, and the mended node calls at once.
const WRONG_SECRET_RETRY: Duration = Duration::from_secs(2);

pub async fn keep_dialling(shared: Arc<Shared>) {
    let mut setups = shared.setups.subscribe();
    loop {
        let setup = setups.borrow_and_update().clone();
        for node in setup.settings.others().filter(|_| setup.keys.is_some()) {
            let dialler = dial_node(node.clone(), setup.clone(), setups.clone(), shared.clone());
            shared.spawn(dialler);
        }
        if setups.changed().await.is_err() {
            return;
        }
    }
}

/// Ends when the settings change, but never in mid-call: the peer would take that for a crash.
async fn dial_node(
    node: Node,
    setup: Arc<Setup>,
    mut setups: watch::Receiver<Arc<Setup>>,
    shared: Arc<Shared>,
) {
    let mut departures = shared.departures.subscribe();
    let mut retry = FIRST_RETRY;
    loop {
        while shared.roster().is_connected(&node) {
            retry = FIRST_RETRY;
            tokio::select! {
                _ = departures.changed() => {}
                _ = setups.changed() => return,
            }
        }
        // A wait may end for another reason just as the settings change.
        if setups.has_changed().unwrap_or(true) {
            return;
        }
        let started = Instant::now();
        let outcome = Box::pin(attempt(&node, &setup, &shared)).await;
        let pause = match outcome {
            Err(Failure::WrongSecret) => WRONG_SECRET_RETRY,
            _ => retry,
        };
        if setups.has_changed().unwrap_or(true) {
            return;
        }
        if let Err(failure) = outcome {
            shared.roster().failed(&node, failure);
        }
        retry = (retry * 2).min(SLOWEST_RETRY);
        tokio::select! {
            () = sleep_until(started + pause) => {}
            _ = setups.changed() => return,
        }
    }
}

/// A connection to the VIP would end when that moves, so the first call only asks who is there.
pub async fn follow_lead(address: IpAddr, shared: Arc<Shared>) {
    let setup = shared.setup();
    let outcome = Box::pin(async {
        let theirs = call(address, &setup, Identity::Probe, SLOWEST_RETRY)
            .await?
            .theirs;
        let own_address = theirs.address_or(address);
        let is_this_node = setup.settings.my_address() == Some(own_address);
        if is_this_node || shared.roster().is_anyone_at(own_address) {
            return Ok(());
        }
        attempt(&Node::new(theirs.name, own_address), &setup, &shared).await
    });
    let outcome = outcome.await;
    let pause = match outcome {
        Err(Failure::WrongSecret) => WRONG_SECRET_RETRY,
        _ => Duration::ZERO,
    };
    (shared.leads()).record(Instant::now().into_std(), address, outcome);
    sleep(pause).await;
    shared.leads().end(address);
}

async fn attempt(node: &Node, setup: &Setup, shared: &Arc<Shared>) -> Result<(), Failure> {
    let instance = shared.instance;
    let identity = Identity::Daemon { instance };
    let greeted = call(node.address.0, setup, identity, SLOWEST_RETRY).await?;
    session::establish(greeted, shared).await
}

async fn call(
    address: IpAddr,
    setup: &Setup,
    identity: Identity,
    patience: Duration,
) -> Result<Greeted, Failure> {
    let target = SocketAddr::new(address, setup.settings.port);
    let local = |error: std::io::Error| Failure::Local(error.to_string());
    let socket = match address {
        IpAddr::V4(_) => TcpSocket::new_v4(),
        IpAddr::V6(_) => TcpSocket::new_v6(),
    };
    let socket = socket.map_err(local)?;
    greeting::tune(SockRef::from(&socket)).map_err(local)?;
    // Firewalls and the peer know us by our node address, not by the VIP or another NIC's.
    let source = setup.settings.my_address();
    if let Some(source) = source.filter(|source| source.is_ipv4() == address.is_ipv4()) {
        let bound = socket.bind((source, 0).into());
        bound.map_err(|error| match error.kind() {
            std::io::ErrorKind::AddrNotAvailable => Failure::NoSource(source),
            _ => local(error),
        })?;
    }
    let tcp = timeout(patience, socket.connect(target))
        .await
        .map_err(|_| Failure::Unreachable(target))?
        .map_err(|error| Failure::of_connect(&error, target))?;
    greeting::call(tcp, address, setup, identity).await
}

#[derive(Debug, Clone, PartialEq)]
pub struct Probed {
    /// What the node calls itself.
    pub name: String,
    /// Its own address, which is not the one dialled if that was the VIP.
    pub address: IpAddr,
    /// Its clock minus ours, to within half of `round_trip`.
    pub clock_offset_seconds: f64,
    pub round_trip: Duration,
}

/// Authenticates the daemon at `address` once. That daemon sees no peer come or go.
pub async fn probe(settings: &Settings, address: IpAddr) -> Result<Probed, Failure> {
    let setup = Setup::new(settings.clone());
    setup.keys.as_ref().ok_or(Failure::NoSecret)?;
    let greeted = call(address, &setup, Identity::Probe, HANDSHAKE_TIMEOUT).await?;
    let midway = greeted.ours.clock.midpoint(greeted.arrived);
    Ok(Probed {
        address: greeted.theirs.address_or(address),
        name: greeted.theirs.name,
        clock_offset_seconds: greeted.theirs.clock.saturating_sub(midway) as f64 / 1e6,
        round_trip: Duration::from_micros(greeted.arrived.abs_diff(greeted.ours.clock)),
    })
}

/// Asks the daemon at `address` to forget this node.
pub async fn say_farewell(settings: &Settings, address: IpAddr) -> Result<(), Failure> {
    let setup = Setup::new(settings.clone());
    let greeted = call(address, &setup, Identity::Farewell, HANDSHAKE_TIMEOUT).await;
    greeted.map(drop)
}
