//! Bounds what the kernel holds for a reader that has stopped, which is megabytes by default.

use std::time::Duration;

use socket2::Socket;

use crate::sys;

/// A flow is bounded once it has carried this much. So a short connection pays no system call,
/// and the kernel has not yet promised the sender more room than the bound leaves.
pub(super) const BOUND_AFTER: u64 = 16 << 10;
/// Bytes in flight don't count toward this, so it does not slow a distant receiver.
const UNSENT_BYTES: u32 = 32 << 10;
/// The kernel doubles it. The usual `net.core.rmem_max` allows no more.
const RECEIVED_BYTES: usize = 208 << 10;
/// Up to this round trip, that buffer carries at least 200 MB/s.
const NEAR: Duration = Duration::from_millis(1);

/// A socket that refuses an option still works, with the kernel's own limits.
pub(super) fn bound(from: &Socket, to: &Socket) {
    to.set_tcp_notsent_lowat(UNSENT_BYTES).ok();
    // A fixed buffer would slow a distant sender, so the kernel goes on sizing that one.
    if sys::least_round_trip(from).is_ok_and(|time| time <= NEAR) {
        from.set_recv_buffer_size(RECEIVED_BYTES).ok();
    }
}
