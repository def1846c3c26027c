//! Writes one file from a thread of its own, so that a hung disk stops nothing else.

use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::Duration;

use tracing::warn;

use crate::sync::lock;

/// A write is waited for this long, so that what a command confirms normally outlives a kill.
const PATIENCE: Duration = Duration::from_millis(100);

type Write = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub(super) struct FileWriter(Arc<(Mutex<Queue>, Condvar)>);

#[derive(Default)]
struct Queue {
    /// Only the latest contents matter.
    next: Option<Write>,
    is_writing: bool,
}

impl FileWriter {
    pub fn write(&self, write: impl FnOnce() + Send + 'static) {
        if self.start(write) {
            self.wait(PATIENCE);
        }
    }

    /// Does not wait. Returns whether the writer was idle.
    pub fn start(&self, write: impl FnOnce() + Send + 'static) -> bool {
        let mut queue = lock(&self.0.0);
        queue.next = Some(Box::new(write));
        if queue.is_writing {
            return false;
        }
        let shared = self.0.clone();
        let write_all = move || {
            while let Some(write) = take_next(&shared.0) {
                write();
            }
            shared.1.notify_one();
        };
        let thread = thread::Builder::new().name("file-writer".into());
        match thread.spawn(write_all) {
            Ok(_) => queue.is_writing = true,
            Err(error) => warn!("cannot save a file: {error}; raise the limit on threads"),
        }
        true
    }

    pub fn wait(&self, limit: Duration) {
        let (queue, written) = &*self.0;
        drop(written.wait_timeout_while(lock(queue), limit, |queue| queue.is_writing));
    }
}

fn take_next(queue: &Mutex<Queue>) -> Option<Write> {
    let mut queue = lock(queue);
    queue.is_writing = queue.next.is_some();
    queue.next.take()
}
