//! Process-wide settings.

use std::thread::{self};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::stored::{Ending, StateDirectory};
use crate::{logging, sys};

/// The time that a panic gets to reach the log.
const PANIC_GRACE: Duration = Duration::from_millis(100);

pub(super) fn prepare(state: Option<StateDirectory>) {
    sys::tune_allocator();
    abort_on_panic(state);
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
pub fn abort_on_panic(state: Option<StateDirectory>) {
    std::panic::set_hook(Box::new(move |panic| {
        // The log may be blocked, or be what panicked, so another thread writes to it.
        let (message, state) = (panic.to_string(), state.clone());
        let _ = thread::Builder::new().spawn(move || {
            tracing::error!("stopping after a bug in kubeha-lb; please report it: {message}");
            let _ = state.map(|state| state.save_exit(Ending::Panicked(message)));
            logging::flush(PANIC_GRACE);
            std::process::abort()
        });
        thread::sleep(PANIC_GRACE);
        std::process::abort()
    }));
}
