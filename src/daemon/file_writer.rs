//! Replaces one file from a thread of its own, so that a hung disk stops nothing else.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::Duration;

use crate::sync::lock;

/// A write is waited for this long, so that what a command confirms normally outlives a kill.
const PATIENCE: Duration = Duration::from_millis(100);

pub(super) struct FileWriter {
    path: PathBuf,
    on_failure: fn(&Path, io::Error),
    queue: Arc<(Mutex<Queue>, Condvar)>,
}

#[derive(Default)]
struct Queue {
    /// Only the latest contents matter.
    next: Option<Vec<u8>>,
    is_writing: bool,
}

impl FileWriter {
    pub fn new(path: PathBuf, on_failure: fn(&Path, io::Error)) -> Self {
        Self {
            path,
            on_failure,
            queue: Arc::default(),
        }
    }

    pub fn write(&self, contents: Vec<u8>) {
        let mut queue = lock(&self.queue.0);
        queue.next = Some(contents);
        if queue.is_writing {
            return;
        }
        let (path, on_failure, shared) = (self.path.clone(), self.on_failure, self.queue.clone());
        let write_all = move || {
            while let Some(contents) = take_next(&shared.0) {
                replace(&path, &contents).unwrap_or_else(|error| on_failure(&path, error));
            }
            shared.1.notify_one();
        };
        match thread::Builder::new()
            .name("file-writer".into())
            .spawn(write_all)
        {
            Ok(_) => {
                queue.is_writing = true;
                drop((self.queue.1).wait_timeout_while(queue, PATIENCE, |queue| queue.is_writing));
            }
            Err(error) => on_failure(&self.path, error),
        }
    }
}

fn take_next(queue: &Mutex<Queue>) -> Option<Vec<u8>> {
    let mut queue = lock(queue);
    queue.is_writing = queue.next.is_some();
    queue.next.take()
}

fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new("/")))?;
    file.write_all(contents)?;
    file.persist(path)
        .map(drop)
        .map_err(|failure| failure.error)
}
