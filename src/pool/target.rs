//! A backend as a data path sees it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

/// Stands for a backend, for as long as it is in the config or has connections.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct BackendId(pub u32);

/// A backend at one address. It outlives a reload that drops it, until its connections have ended.
#[derive(Debug)]
pub struct Target {
    pub id: BackendId,
    pub name: String,
    pub address: SocketAddr,
    pub traffic: Arc<Traffic>,
    /// Connections and connect attempts on every data path. Only the balancer changes it.
    open: AtomicUsize,
}

/// Counted by the data paths, without the balancer's lock.
#[derive(Debug, Default)]
pub struct Traffic {
    pub to_backend: AtomicU64,
    pub from_backend: AtomicU64,
}

impl Target {
    pub(super) fn new(
        id: BackendId,
        name: &str,
        address: SocketAddr,
        traffic: Arc<Traffic>,
    ) -> Self {
        Self {
            id,
            name: name.to_owned(),
            address,
            traffic,
            open: AtomicUsize::new(0),
        }
    }

    pub(super) fn open(&self) -> usize {
        self.open.load(Relaxed)
    }

    pub(super) fn count_in(&self) {
        self.open.fetch_add(1, Relaxed);
    }

    pub(super) fn count_out(&self) {
        self.open.fetch_sub(1, Relaxed);
    }
}
