//! Tests that run real Kubernetes control planes.

mod cluster;
mod kubernetes;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Two control planes at once would starve each other.
fn take_turn() -> MutexGuard<'static, ()> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner)
}
