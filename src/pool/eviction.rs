//! The pool's requests to close connections.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::Target;

/// Connections to close now. Its clones share one count, so that every thread of every data path
/// can be given the same request.
#[derive(Debug, Clone)]
pub struct Eviction {
    pub target: Arc<Target>,
    pub cause: Cause,
    remaining: Arc<AtomicUsize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    Drained,
    Silent,
    Rebalanced,
    Operator,
}

impl Eviction {
    pub(super) fn new(target: &Arc<Target>, count: usize, cause: Cause) -> Self {
        Self {
            target: target.clone(),
            cause,
            remaining: Arc::new(count.into()),
        }
    }

    pub(super) fn all(target: &Arc<Target>, cause: Cause) -> Self {
        Self::new(target, usize::MAX, cause)
    }

    pub fn remaining(&self) -> usize {
        self.remaining.load(Relaxed)
    }

    /// Whether one more connection is due. If so, the caller must close it.
    pub fn claim_one(&self) -> bool {
        let one_less = |count: usize| count.checked_sub(1);
        self.remaining
            .try_update(Relaxed, Relaxed, one_less)
            .is_ok()
    }
}
