//! Tells a dead host from one that only steered packets can't reach, by an ordinary connect.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use socket2::{Domain, Socket, Type};

/// An attempt that has no answer by then has failed, and the next one starts.
const PERIOD: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Dialled {
    #[default]
    NoAnswer,
    Refused,
    Accepted,
}

#[derive(Debug, Default)]
pub struct Dial {
    pub result: Dialled,
    pending: Option<Socket>,
    started: Option<Instant>,
}

impl Dial {
    /// Never waits. Call it often.
    pub fn advance(&mut self, server: SocketAddr, now: Instant) {
        if let Some(result) = self.pending.as_ref().and_then(outcome) {
            (self.result, self.pending) = (result, None);
        }
        if self.started.is_none_or(|at| now >= at + PERIOD) {
            if self.pending.is_some() {
                self.result = Dialled::NoAnswer;
            }
            (self.pending, self.started) = (connect(server), Some(now));
            if self.pending.is_none() {
                self.result = Dialled::NoAnswer;
            }
        }
    }
}

fn connect(server: SocketAddr) -> Option<Socket> {
    let socket = Socket::new(
        Domain::for_address(server),
        Type::STREAM.nonblocking(),
        None,
    )
    .ok()?;
    socket.set_linger(Some(Duration::ZERO)).ok()?;
    match socket.connect(&server.into()) {
        Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => None,
        _ => Some(socket),
    }
}

fn outcome(socket: &Socket) -> Option<Dialled> {
    match socket.take_error().ok()? {
        Some(error) if error.kind() == ErrorKind::ConnectionRefused => Some(Dialled::Refused),
        Some(_) => Some(Dialled::NoAnswer),
        None => socket.peer_addr().ok().map(|_| Dialled::Accepted),
    }
}
