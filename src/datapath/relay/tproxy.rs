//! Keeps the nftables table in place while the VIP shares the apiserver's port.

use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Context;
use tracing::warn;

use crate::model::{Alarm, AlarmKind};
use crate::net::Interception;
use crate::sync::lock;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// It has a thread of its own because nftables can be busy for seconds with kube-proxy's rules.
/// Dropping it removes the table.
pub struct TproxyTable {
    table: Arc<Interception>,
    running: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
    failure: Arc<Mutex<Option<String>>>,
    is_pending: Arc<AtomicBool>,
}

impl TproxyTable {
    pub fn start(vips: &[IpAddr], port: u16, listeners: &[SocketAddr]) -> anyhow::Result<Self> {
        Self::keep(Interception::install(vips, port, listeners)?)
    }

    /// It does not wait for nftables. [`Self::installing`] puts the table in.
    pub fn prepare(vips: &[IpAddr], port: u16, listeners: &[SocketAddr]) -> anyhow::Result<Self> {
        let kept = Self::keep(Interception::prepare(vips, port, listeners)?)?;
        kept.is_pending.store(true, Relaxed);
        Ok(kept)
    }

    pub fn installing(&self) -> impl FnOnce() + Send + use<> {
        let (table, failure) = (self.table.clone(), self.failure.clone());
        let is_pending = self.is_pending.clone();
        move || {
            // After a failure, the thread tries again.
            if let Err(error) = table.ensure() {
                warn!("{error}");
                *lock(&failure) = Some(error.to_string());
            }
            is_pending.store(false, Relaxed);
        }
    }

    /// Why clients can't get in, if they can't.
    pub fn lack(&self) -> Option<String> {
        let pending =
            (self.is_pending.load(Relaxed)).then(|| "its nftables table is not in yet".into());
        lock(&self.failure).clone().or(pending)
    }

    fn keep(table: Interception) -> anyhow::Result<Self> {
        let table = Arc::new(table);
        let mut kept = Self {
            table: table.clone(),
            running: None,
            failure: Arc::default(),
            is_pending: Arc::default(),
        };
        let (stop, stopped) = mpsc::channel();
        let failure = kept.failure.clone();
        let thread =
            thread::Builder::new()
                .name("nftables".into())
                .spawn(crate::logging::inheriting(move || {
                    while stopped.recv_timeout(CHECK_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                        let outcome = table.ensure().map_err(|error| error.to_string());
                        let mut last = lock(&failure);
                        match &outcome {
                            Ok(true) => {
                                warn!(
                                    "restored the nftables table, which another program had flushed"
                                )
                            }
                            Err(error) if last.as_ref() != Some(error) => warn!("{error}"),
                            _ => {}
                        }
                        *last = outcome.err();
                    }
                }));
        kept.running = Some((stop, thread.context("cannot start the nftables thread")?));
        Ok(kept)
    }

    /// What to call before direct forwarding puts its rules in.
    pub fn making_way(&self) -> impl FnOnce() + Send + use<> {
        let table = self.table.clone();
        // After a failure, the thread tries again and reports it.
        move || drop(table.make_way_for_direct())
    }

    pub fn alarm(&self) -> Option<Alarm> {
        let message = lock(&self.failure).clone()?;
        Some(Alarm {
            kind: AlarmKind::KernelRefused,
            message,
        })
    }
}

impl Drop for TproxyTable {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
        if let Err(error) = self.table.remove() {
            warn!("{error}");
        }
    }
}
