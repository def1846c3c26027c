//! Keeps the nftables table in place while the VIP shares the apiserver's port.

use std::net::SocketAddr;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Context;
use tracing::warn;

use crate::config::Config;
use crate::model::{Alarm, AlarmKind};
use crate::net::Interception;

const UPKEEP: Duration = Duration::from_secs(1);

/// It has a thread of its own because nftables can be busy for seconds with kube-proxy's rules.
/// Dropping it removes the table.
pub(super) struct Upkeep {
    running: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
    failure: Arc<Mutex<Option<String>>>,
}

impl Upkeep {
    pub fn start(config: &Config, listeners: &[SocketAddr]) -> anyhow::Result<Self> {
        let table = Interception::install(&config.vip_addresses(), config.port, listeners)?;
        let mut upkeep = Self {
            running: None,
            failure: Arc::default(),
        };
        let (stop, stopped) = mpsc::channel();
        let failure = upkeep.failure.clone();
        let thread = thread::Builder::new()
            .name("nftables".into())
            .spawn(move || {
                while stopped.recv_timeout(UPKEEP) == Err(RecvTimeoutError::Timeout) {
                    let outcome = table.ensure().map_err(|error| error.to_string());
                    let mut last = failure.lock().expect("a panic ends the process");
                    match &outcome {
                        Ok(true) => {
                            warn!("restored the nftables table, which another program had flushed")
                        }
                        Err(error) if last.as_ref() != Some(error) => warn!("{error}"),
                        _ => {}
                    }
                    *last = outcome.err();
                }
            });
        upkeep.running = Some((stop, thread.context("cannot start the nftables thread")?));
        Ok(upkeep)
    }

    pub fn alarm(&self) -> Option<Alarm> {
        let message = self
            .failure
            .lock()
            .expect("a panic ends the process")
            .clone()?;
        Some(Alarm {
            kind: AlarmKind::KernelRefused,
            message,
        })
    }
}

impl Drop for Upkeep {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
        if let Err(error) = Interception::remove() {
            warn!("{error}");
        }
    }
}
