//! One of a connection's two sockets.

use rustix::event::epoll::EventFlags;
use rustix::io::Errno;
use socket2::Socket;

/// A socket, and what edge-triggered events have told of it.
pub(super) struct Side {
    pub socket: Socket,
    pub readable: bool,
    pub writable: bool,
    /// Its FIN has arrived, behind whatever is still to be read.
    pub hung_up: bool,
    /// Urgent data stops a read early, so a short read no longer means an empty socket.
    pub had_urgent_data: bool,
    pub failed: bool,
}

impl Side {
    pub const EVENTS: EventFlags = EventFlags::IN
        .union(EventFlags::OUT)
        .union(EventFlags::RDHUP)
        .union(EventFlags::PRI)
        .union(EventFlags::ET);

    pub fn new(socket: Socket) -> Self {
        Self {
            socket,
            readable: false,
            writable: true,
            hung_up: false,
            had_urgent_data: false,
            failed: false,
        }
    }

    pub fn note(&mut self, events: EventFlags) {
        self.readable |= events.intersects(EventFlags::IN | EventFlags::RDHUP | EventFlags::PRI);
        self.writable |= events.contains(EventFlags::OUT);
        self.hung_up |= events.contains(EventFlags::RDHUP);
        self.had_urgent_data |= events.contains(EventFlags::PRI);
        self.failed |= events.contains(EventFlags::ERR);
    }

    /// `None` if the call would block or has failed.
    pub fn wrote(&mut self, result: Result<usize, Errno>) -> Option<usize> {
        self.writable = result.is_ok();
        self.failed |= result.is_err_and(|error| error != Errno::AGAIN);
        result.ok()
    }

    /// `None` if the call would block or has failed.
    pub fn read(&mut self, result: Result<usize, Errno>) -> Option<usize> {
        self.readable = result.is_ok();
        self.failed |= result.is_err_and(|error| error != Errno::AGAIN);
        result.ok()
    }
}
