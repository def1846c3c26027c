//! Process-wide settings, and threads.

use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Context;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::{Builder, Runtime};

use crate::{logging, sys};

/// The time that a panic gets to reach the log.
const PANIC_GRACE: Duration = Duration::from_millis(100);

pub(super) fn prepare() {
    sys::tune_allocator();
    sys::restrict_name_lookup();
    abort_on_panic();
    let maximum = getrlimit(Resource::Nofile).maximum;
    // If this fails, the relay sheds clients at the lower limit and says so.
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    );
}

/// Makes a panic on any thread end the process: a half-dead node must not keep advertising.
pub fn abort_on_panic() {
    std::panic::set_hook(Box::new(|panic| {
        // The log may be blocked, or be what panicked, so another thread writes to it.
        let message = panic.to_string();
        let _ = thread::Builder::new().spawn(move || {
            tracing::error!("stopping after a bug in kubeha-lb; please report it: {message}");
            logging::flush(PANIC_GRACE);
            std::process::abort()
        });
        thread::sleep(PANIC_GRACE);
        std::process::abort()
    }));
}

pub(super) fn runtime() -> anyhow::Result<Runtime> {
    let runtime = Builder::new_current_thread().enable_all().build();
    runtime.context("cannot start an event loop; raise the limit on open files")
}

/// Starts a thread with a runtime of its own. There `prepare` opens the sockets, which belong to
/// the runtime that they are opened in, and returns a result for the caller and the task to run.
pub(super) fn spawn<T: Send + 'static, Task: Future<Output = ()>>(
    name: &str,
    prepare: impl FnOnce() -> anyhow::Result<(T, Task)> + Send + 'static,
) -> anyhow::Result<(T, JoinHandle<()>)> {
    let (answer, prepared) = mpsc::channel();
    let run = move || {
        let outcome = runtime().and_then(|runtime| {
            runtime.block_on(async {
                let (result, task) = prepare()?;
                let _ = answer.send(Ok(result));
                task.await;
                Ok(())
            })
        });
        if let Err(error) = outcome {
            let _ = answer.send(Err(error));
        }
    };
    let thread = thread::Builder::new().name(name.to_owned()).spawn(run);
    let thread = thread
        .with_context(|| format!("cannot start the {name} thread; raise the limit on threads"))?;
    Ok((prepared.recv()??, thread))
}
