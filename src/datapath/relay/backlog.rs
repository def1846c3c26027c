//! The clients that the kernel has connected, and that the relay has yet to accept.

use std::net::{IpAddr, SocketAddr};

use rustix::io::Errno;
use rustix::net::{SocketFlags, acceptfrom_with};
use socket2::Socket;

use super::client::reset_from_vip;
use super::listeners::BACKLOG;
use super::shared::{Command, Shared};

/// `None` for a client that has gone again.
pub(super) fn accept(listener: &Socket) -> Result<Option<(Socket, SocketAddr)>, Errno> {
    match acceptfrom_with(listener, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK) {
        Ok((socket, address)) => {
            let address = address.and_then(|one| SocketAddr::try_from(one).ok());
            Ok(address.map(|address| (socket.into(), address)))
        }
        Err(Errno::CONNABORTED | Errno::INTR) => Ok(None),
        Err(error) => Err(error),
    }
}

/// Resets the clients of `vips` in place of an acceptor that is stuck, and takes no lock of the
/// pool's, which may be the cause.
pub(super) fn reset(vips: &[IpAddr], shared: &Shared) {
    for listener in shared.listeners().iter() {
        let waiting = (0..BACKLOG).map_while(|_| accept(listener).ok());
        for (socket, address) in waiting.flatten() {
            let dialled = socket.local_addr().ok().and_then(|one| one.as_socket());
            match dialled.is_some_and(|one| vips.contains(&one.ip().to_canonical())) {
                true => reset_from_vip(&socket),
                false => shared.workers[0].send(Command::Receive(socket, address)),
            }
        }
    }
}
