//! What everything on one worker thread works with.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Instant;

use rustix::event::epoll::{self, EventData};
use socket2::Socket;

use super::settings::Settings;
use super::shared::Shared;
use super::side::Side;

pub(super) struct Context {
    pub shared: Arc<Shared>,
    pub settings: Settings,
    pub epoll: OwnedFd,
    /// Read once for each turn of the loop.
    pub now: Instant,
}

impl Context {
    /// Closing the socket ends its registration.
    pub fn register(&self, socket: &Socket, slot: usize, leg: Leg) -> rustix::io::Result<()> {
        let token = Token::Connection { slot, leg };
        epoll::add(&self.epoll, socket, token.into(), Side::EVENTS)
    }

    pub fn unregister(&self, socket: &Socket) {
        // It fails only if the registration did.
        epoll::delete(&self.epoll, socket).ok();
    }
}

/// One of a connection's sockets: the client's, or that of its nth connect attempt.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Leg(pub u16);

impl Leg {
    pub const CLIENT: Self = Self(0);
}

/// What an event is about.
pub(super) enum Token {
    Waker,
    Listener,
    Connection { slot: usize, leg: Leg },
}

const WAKER: u64 = u64::MAX;
const LISTENER: u64 = u64::MAX - 1;

impl From<Token> for EventData {
    fn from(token: Token) -> Self {
        Self::new_u64(match token {
            Token::Waker => WAKER,
            Token::Listener => LISTENER,
            Token::Connection { slot, leg } => (slot as u64) << u16::BITS | u64::from(leg.0),
        })
    }
}

impl From<EventData> for Token {
    fn from(data: EventData) -> Self {
        match data.u64() {
            WAKER => Self::Waker,
            LISTENER => Self::Listener,
            bits => Self::Connection {
                slot: (bits >> u16::BITS) as usize,
                leg: Leg(bits as u16),
            },
        }
    }
}
