//! Finds out that the other end of a socket has died.

use std::time::Duration;

use socket2::{Socket, TcpKeepalive};

use crate::sys;

const SECOND: Duration = Duration::from_secs(1);

/// A peer that owes an answer has died once it has been silent for this long.
pub(super) const SILENCE_LIMIT: Duration = Duration::from_secs(60);
/// The same for an idle socket, where the kernel does the asking.
pub(super) const ORDINARY: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(30))
    .with_interval(Duration::from_secs(10))
    .with_retries(3);
/// For a client in the accept backlog, of which no peer can know. If this process freezes, the
/// kernel's probes still draw packets from the client, which a successor answers with a reset.
pub(super) const UNACCEPTED: TcpKeepalive = TcpKeepalive::new()
    .with_time(SECOND)
    .with_interval(SECOND)
    .with_retries(120);
/// For a client that another node may have reset. Its host answers the first probe with a reset,
/// unless a firewall has forgotten the connection.
pub(super) const IN_DOUBT: TcpKeepalive = UNACCEPTED.with_retries(5);
/// Left alone, the kernel comes to ask a reader that has stopped only every two minutes.
const LONGEST_BACKOFF: Duration = Duration::from_secs(10);

/// This fails only on a socket that is already dead.
pub(super) fn set(socket: &Socket, keepalive: &TcpKeepalive) {
    socket.set_tcp_keepalive(keepalive).ok();
}

/// What has become of the bytes that were written to a socket.
#[derive(PartialEq, Eq)]
pub(super) enum Delivery {
    Complete,
    Pending,
    PeerDied,
}

/// Keepalive rests while bytes wait, and the kernel then tries for a quarter of an hour.
/// `TCP_USER_TIMEOUT` would shorten that, but it also cuts a live reader that has paused.
pub(super) fn delivery(socket: &Socket, silence_limit: Duration) -> Delivery {
    let Ok(info) = sys::tcp_info(socket) else {
        return Delivery::Complete;
    };
    if info.tcpi_backoff > 0 {
        sys::limit_backoff(socket, LONGEST_BACKOFF).ok();
    }
    // One try may be on its way.
    let is_ignored = info.tcpi_retransmits.max(info.tcpi_probes) >= 2;
    if is_ignored && silence_in(&info) >= silence_limit {
        Delivery::PeerDied
    } else if info.tcpi_unacked > 0 || info.tcpi_notsent_bytes > 0 || info.tcpi_backoff > 0 {
        Delivery::Pending
    } else {
        Delivery::Complete
    }
}

/// The time since the peer's last packet.
pub(super) fn silence(socket: &Socket) -> Duration {
    sys::tcp_info(socket).map_or(Duration::ZERO, |info| silence_in(&info))
}

fn silence_in(info: &libc::tcp_info) -> Duration {
    Duration::from_millis(info.tcpi_last_ack_recv.min(info.tcpi_last_data_recv).into())
}
