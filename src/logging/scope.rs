//! Which of the `extraPorts` a line is about. The parts that serve a port don't know that they do.

use std::cell::Cell;

thread_local! {
    static PORT: Cell<Option<u16>> = const { Cell::new(None) };
}

pub(super) fn port() -> Option<u16> {
    PORT.get()
}

/// What `work` logs is about `port`, or with `None` about the API.
pub fn about_port<T>(port: Option<u16>, work: impl FnOnce() -> T) -> T {
    let outer = PORT.replace(port);
    let result = work();
    PORT.set(outer);
    result
}

/// For a new thread, whose lines are about the same port as those of the one that starts it.
pub fn inheriting<T>(work: impl FnOnce() -> T) -> impl FnOnce() -> T {
    let port = port();
    move || about_port(port, work)
}
