//! Waiting: it says what for, has a limit, and ends at a signal.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use tokio::signal::unix::{SignalKind, signal};

use crate::config::Period;
use crate::text::printable;

const POLL_INTERVAL: Duration = Duration::from_millis(200);
const REMINDER: Duration = Duration::from_secs(10);

pub enum Step<T> {
    Done(T),
    /// What is lacking.
    Lacks(String),
}

pub struct Progress {
    started: Instant,
    is_interrupted: Arc<AtomicBool>,
}

impl Progress {
    /// From now on SIGINT and SIGTERM only end a wait, and a lost terminal ends nothing.
    pub fn start() -> anyhow::Result<Self> {
        let is_interrupted = Arc::<AtomicBool>::default();
        let flag = is_interrupted.clone();
        crate::runtime::spawn("signals", move || {
            let mut interrupt = signal(SignalKind::interrupt())?;
            let mut terminate = signal(SignalKind::terminate())?;
            drop(signal(SignalKind::hangup())?);
            Ok(((), async move {
                tokio::select! {
                    _ = interrupt.recv() => {}
                    _ = terminate.recv() => {}
                }
                flag.store(true, Ordering::Relaxed);
            }))
        })?;
        Ok(Self {
            started: Instant::now(),
            is_interrupted,
        })
    }

    pub fn say(&self, text: &str) {
        let seconds = self.started.elapsed().as_secs();
        let _ = writeln!(io::stderr(), "[{seconds:3} s] {}", printable(text));
    }

    pub fn is_interrupted(&self) -> bool {
        self.is_interrupted.load(Ordering::Relaxed)
    }

    /// Repeats `look` until it is done or fails.
    pub fn wait<T>(
        &self,
        limit: Duration,
        mut look: impl FnMut() -> anyhow::Result<Step<T>>,
    ) -> anyhow::Result<T> {
        let (started, mut said) = (Instant::now(), None::<(String, Instant)>);
        loop {
            ensure!(!self.is_interrupted(), "interrupted");
            let lack = match look()? {
                Step::Done(result) => return Ok(result),
                Step::Lacks(lack) => lack,
            };
            if started.elapsed() >= limit {
                bail!("after {}, {}", Period(limit), printable(&lack));
            }
            if (said.as_ref()).is_none_or(|(text, at)| *text != lack || at.elapsed() >= REMINDER) {
                self.say(&format!("waiting: {lack}"));
                said = Some((lack, Instant::now()));
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}
