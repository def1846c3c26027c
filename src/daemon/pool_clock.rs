//! Tells a pool the time, and has the connections closed that are then due.
//!
//! It has a thread of its own, so that a drain goes on while the main thread waits for a file.

use std::sync::Arc;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use anyhow::Context;
use tracing::info;

use crate::datapath::Evictor;
use crate::logging::inheriting;
use crate::pool::{HEARTBEAT, Pool};

/// The time between the steps of a drain or a rebalance.
const BUSY_STEP: Duration = Duration::from_millis(100);

/// Its thread ends when this is dropped.
pub(super) struct PoolClock(Thread, #[expect(dead_code)] Arc<()>);

impl PoolClock {
    pub fn start(pool: Arc<Pool>, evictors: Vec<Evictor>) -> anyhow::Result<Self> {
        let owner = Arc::new(());
        let is_wanted = Arc::downgrade(&owner);
        let run = move || {
            while is_wanted.strong_count() > 0 {
                let step = pool.step(Instant::now());
                for eviction in &step.evictions {
                    evictors.iter().for_each(|evict| evict(eviction));
                }
                if let Some(count) = step.rebalancing {
                    info!("connections have stayed uneven, so a rebalance will close {count}");
                }
                thread::park_timeout(if step.busy { BUSY_STEP } else { HEARTBEAT });
            }
        };
        let thread = thread::Builder::new()
            .name("pool-clock".into())
            .spawn(inheriting(run));
        let thread = thread.context("cannot start a thread; raise the limit on threads")?;
        Ok(Self(thread.thread().clone(), owner))
    }

    pub fn step_now(&self) {
        self.0.unpark();
    }
}
