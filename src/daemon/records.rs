//! Writes the last good config, and how this run ends, to the state directory.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tracing::warn;

use super::file_writer::FileWriter;
use crate::config::Config;
use crate::stored::{Ending, StateDirectory};

/// How long the last write may delay the exit.
const LAST_WRITE: Duration = Duration::from_secs(1);

pub(super) struct Records {
    directory: StateDirectory,
    lock: io::Result<File>,
    last_good: FileWriter,
    exit: FileWriter,
}

impl Records {
    pub fn open(directory: StateDirectory) -> Self {
        Self {
            lock: directory.claim(),
            directory,
            last_good: FileWriter::default(),
            exit: FileWriter::default(),
        }
    }

    /// Absent if it can't be made, or another daemon has it.
    pub fn directory(&self) -> Option<&StateDirectory> {
        self.lock.is_ok().then_some(&self.directory)
    }

    pub fn on_start(&self) {
        if let Err(error) = &self.lock {
            complain(&self.directory, error);
        }
        self.save_exit(Ending::unannounced());
    }

    pub fn on_config(&self, config: Arc<Config>) {
        if let Some(directory) = self.directory().cloned() {
            self.last_good.start(move || {
                if let Err(error) = directory.save_last_good(&config) {
                    complain(&directory, &error);
                }
            });
        }
    }

    pub fn on_end(&self, ending: Ending) {
        self.save_exit(ending);
        self.last_good.wait(LAST_WRITE);
        self.exit.wait(LAST_WRITE);
    }

    fn save_exit(&self, ending: Ending) {
        if let Some(directory) = self.directory().cloned() {
            // What stops this write stops the config's too, which says so.
            self.exit.start(move || drop(directory.save_exit(ending)));
        }
    }
}

fn complain(directory: &StateDirectory, error: &io::Error) {
    warn!(
        "cannot keep the last good config in {}: {error}; make it writable, as `kubeha-lb install` \
         and the systemd unit do, or pass --state-dir",
        directory.path().display()
    );
}
