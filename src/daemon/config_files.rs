//! Notices a changed config and reads it, on other threads: a hung mount blocks whoever touches it.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;

use anyhow::{Context, anyhow};
use tokio::sync::{oneshot, watch};

use crate::config::{self, Config, Loaded, Secret};
use crate::health::Prober;
use crate::pool::HEARTBEAT;
use crate::runtime;

/// Files that stay silent for this many ticks count as blocked. A paused process has no ticks.
const PATIENT_TICKS: u32 = 6;
/// A blocked read can't be cancelled, so each one costs a thread until it returns.
const MOST_READS: usize = 64;
/// The rest are kept for files that have changed, so that signals can't use them all up.
const MOST_READS_ON_REQUEST: usize = 8;

/// A valid config whose files can all be used, with its secrets.
pub(super) type Contents = (Loaded, Vec<Secret>);

pub(super) struct ConfigFiles {
    /// The config, and then the files that it names, which count as part of it.
    paths: watch::Sender<Vec<PathBuf>>,
    polls: watch::Receiver<Stamps>,
    last_poll: Option<Stamps>,
    last_read: Stamps,
    reading: Option<oneshot::Receiver<Reading>>,
    /// Each thread that reads holds a clone.
    readers: Arc<()>,
    ticks_since_poll: u32,
    ticks_reading: u32,
}

/// The config, and its files as they were when it was read.
pub(super) struct Reading {
    pub outcome: anyhow::Result<Contents>,
    pub stamps: Stamps,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Stamps(Vec<(PathBuf, Option<Stamp>)>);

/// Changes whenever a file is written or replaced, even through a symbolic link.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Stamp {
    inode: u64,
    size: u64,
    changed: (i64, i64),
}

impl Stamps {
    fn of(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        let stamp = |path: &Path| {
            let stamp = path.metadata().ok().map(|file| Stamp {
                inode: file.ino(),
                size: file.size(),
                changed: (file.ctime(), file.ctime_nsec()),
            });
            (path.to_owned(), stamp)
        };
        Self(paths.into_iter().map(|path| stamp(path.as_ref())).collect())
    }

    fn paths(&self) -> Vec<PathBuf> {
        self.0.iter().map(|(path, _)| path.clone()).collect()
    }
}

/// It blocks. `named` stands for the files of a config that is invalid.
pub(super) fn read(path: &Path, named: &[PathBuf]) -> Reading {
    // Stamped first, so that a write during the read is noticed next time.
    let mut stamps = Stamps::of([path]);
    let loaded = config::load(path);
    stamps.0.extend(match &loaded {
        Ok(loaded) => Stamps::of(loaded.config.named_files()).0,
        Err(_) => Stamps::of(named).0,
    });
    let outcome = loaded.and_then(|loaded| {
        let secrets = read_named_files(&loaded.config)?;
        Ok((loaded, secrets))
    });
    Reading { outcome, stamps }
}

/// Fails unless all can be used. Returns the secrets.
pub(super) fn read_named_files(config: &Config) -> anyhow::Result<Vec<Secret>> {
    for check in config.health_checks() {
        Prober::new(check)?;
    }
    config.read_secrets()
}

impl ConfigFiles {
    /// `stamps` are those of the running config.
    pub fn watch(stamps: Stamps) -> anyhow::Result<Self> {
        let (paths, wanted) = watch::channel(stamps.paths());
        let (results, polls) = watch::channel(stamps.clone());
        let poll = move || {
            while !results.is_closed() {
                thread::sleep(HEARTBEAT);
                let paths = wanted.borrow().clone();
                results.send_replace(Stamps::of(paths));
            }
        };
        (thread::Builder::new().name("config".into()).spawn(poll))
            .context("cannot start the config thread; raise the limit on threads")?;
        Ok(Self {
            paths,
            polls,
            last_poll: None,
            last_read: stamps,
            reading: None,
            readers: Arc::default(),
            ticks_since_poll: 0,
            ticks_reading: 0,
        })
    }

    /// Starts a read, which supersedes any that has not returned.
    pub fn read(&mut self) {
        self.read_within(MOST_READS_ON_REQUEST);
    }

    fn read_within(&mut self, most_reads: usize) {
        if self.reading.is_some() && Arc::strong_count(&self.readers) > most_reads {
            // The last one is still awaited. If the files change after it began, another follows.
            return;
        }
        let (paths, reader) = (self.paths.borrow().clone(), self.readers.clone());
        if self.reading.is_none() {
            self.ticks_reading = 0;
        }
        self.reading = Some(runtime::aside("config-read", move || {
            let _reader = reader;
            read(&paths[0], &paths[1..])
        }));
    }

    /// Resolves when a read has finished. It can be cancelled and called again.
    pub async fn next(&mut self) -> anyhow::Result<Contents> {
        loop {
            let reading = async { Some(self.reading.as_mut()?.await) };
            tokio::select! {
                Some(reading) = reading => {
                    (self.reading, self.last_poll) = (None, None);
                    let no_thread = |_| anyhow!("cannot start a thread to read it; raise the limit on threads");
                    let Reading { outcome, stamps } = reading.map_err(no_thread)?;
                    self.paths.send_replace(stamps.paths());
                    self.last_read = stamps;
                    return outcome;
                }
                Ok(()) = self.polls.changed() => self.on_poll(),
                else => std::future::pending().await,
            }
        }
    }

    /// Reads once the files differ from those last read, and have stayed the same between two
    /// polls: half of a file that is still being written may be a valid config too.
    fn on_poll(&mut self) {
        self.ticks_since_poll = 0;
        let now = self.polls.borrow_and_update().clone();
        let is_still = self.last_poll.replace(now.clone()).as_ref() == Some(&now);
        if is_still && now != self.last_read {
            self.last_read = now;
            self.read_within(MOST_READS);
        }
    }

    pub fn on_tick(&mut self) {
        self.ticks_since_poll = self.ticks_since_poll.saturating_add(1);
        self.ticks_reading = self.ticks_reading.saturating_add(1);
    }

    /// The cause and the fix, while the files don't answer.
    pub fn blockage(&self) -> Option<String> {
        let is_read_late = self.reading.is_some() && self.ticks_reading > PATIENT_TICKS;
        (is_read_late || self.ticks_since_poll > PATIENT_TICKS).then(|| {
            format!(
                "reading {}, or a file that it names, is blocked; look for a hung mount",
                self.paths.borrow()[0].display()
            )
        })
    }
}
