//! What the relay counts of its clients, without a lock.

use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::ending::Rejection;

#[derive(Default)]
pub(super) struct Counters {
    pub accepted: AtomicU64,
    pub queued: AtomicU64,
    pub queued_peak: AtomicU64,
    pub witnesses: AtomicUsize,
    pub rejected: [AtomicU64; Rejection::ALL.len()],
}
