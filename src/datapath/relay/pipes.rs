//! The pipes that bulk transfers are spliced through. A flow borrows one only while it has
//! bytes in it, so a few serve any number of connections.

use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};

use rustix::pipe::{PipeFlags, fcntl_setpipe_size, pipe_with};

use super::descriptors::Descriptors;
use crate::sync::lock;

const PIPE_BYTES: usize = 1 << 20;
/// Half of what `fs.pipe-user-pages-soft` allows a user by default. With none free, flows copy.
const MAX_PIPES: usize = 32;

pub(super) struct Pipe {
    pub reader: OwnedFd,
    pub writer: OwnedFd,
    _counted: Arc<()>,
}

#[derive(Default)]
pub(super) struct Pipes {
    idle: Mutex<Vec<Pipe>>,
    /// Every pipe holds a reference, so one that is dropped with its connection is counted out.
    census: Arc<()>,
}

impl Pipes {
    pub fn borrow(&self, descriptors: &Descriptors) -> Option<Pipe> {
        let mut idle = lock(&self.idle);
        if !idle.is_empty() || Arc::strong_count(&self.census) > MAX_PIPES {
            return idle.pop();
        }
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
        // Where the host's limits refuse this, a pipe of the default size still works.
        fcntl_setpipe_size(&writer, PIPE_BYTES).ok();
        descriptors.may_keep(&writer).then(|| Pipe {
            reader,
            writer,
            _counted: self.census.clone(),
        })
    }

    /// The pipe must be empty.
    pub fn give_back(&self, pipe: Pipe) {
        lock(&self.idle).push(pipe);
    }

    /// Called now and then, so that the pool shrinks to what is in use.
    pub fn close_one_idle(&self) {
        let _closed_after_unlocking = lock(&self.idle).pop();
    }
}
