//! Measures all the work on the load's core: of processes, kernel threads and interrupts alike.
//!
//! The kernel counts idle time in steps of 10 ms, which is too coarse. So a thread of the lowest
//! priority watches the clock, and the time that it does not see was spent on something else.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

/// Two readings of the clock are further apart than this only if something ran between them.
const INTERRUPTION: Duration = Duration::from_micros(1);

pub struct Meter {
    idle_nanoseconds: Arc<AtomicU64>,
}

impl Meter {
    /// The thread ends when this is dropped.
    pub fn start() -> Self {
        let idle_nanoseconds = Arc::<AtomicU64>::default();
        let (idle, (ready, is_ready)) = (idle_nanoseconds.clone(), std::sync::mpsc::channel());
        thread::spawn(move || {
            let own = rustix::thread::gettid().as_raw_nonzero().to_string();
            let mut chrt = Command::new(lab::program("chrt"));
            lab::run(chrt.args(["--idle", "--pid", "0", &own])).success();
            ready.send(()).expect("the caller waits");
            let mut last = Instant::now();
            while Arc::strong_count(&idle) > 1 {
                let now = Instant::now();
                if now - last < INTERRUPTION {
                    idle.fetch_add((now - last).as_nanos() as u64, Relaxed);
                }
                last = now;
            }
        });
        is_ready.recv().expect("the thread has its priority");
        Self { idle_nanoseconds }
    }

    /// The time for which the core is busy while `work` runs.
    pub fn busy_during(&self, work: impl FnOnce()) -> Duration {
        let (start, before) = (Instant::now(), self.idle_nanoseconds.load(Relaxed));
        work();
        let idle = self.idle_nanoseconds.load(Relaxed) - before;
        start.elapsed().saturating_sub(Duration::from_nanos(idle))
    }
}
