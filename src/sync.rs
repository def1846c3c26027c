//! The one way to take a lock.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic ends the process, so nobody sees what a poisoned lock guards for long.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
