//! A target that a reload or a new DNS answer has replaced, while it has connections.

use std::sync::Arc;

use super::drain_timer::DrainTimer;
use crate::pool::Target;

pub(super) struct Retired {
    pub target: Arc<Target>,
    pub drain: DrainTimer,
}

impl From<Arc<Target>> for Retired {
    fn from(target: Arc<Target>) -> Self {
        let drain = DrainTimer::default();
        Self { target, drain }
    }
}
