//! What the readers do alike to a proxy's servers and their check.

use super::warning::{Place, Warnings};
use crate::config::{Backend, Period};

pub const ONLY_CONNECTS: &str = "the port gets a TCP check, so any server that accepts a connection is up; see that this is enough";

const MAX_WEIGHT: u32 = 256;

/// What a proxy's servers are taken to be. Each is read both ways, since the choice comes later.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Api,
    Other,
}

/// Only the ratios of weights count, and ours end sooner than LVS's and nginx's.
pub fn set_weights(backends: &mut [Backend], weights: &[u32]) {
    let most = weights.iter().max();
    let scale = most.map_or(1, |most| most.div_ceil(MAX_WEIGHT).max(1));
    for (backend, weight) in backends.iter_mut().zip(weights) {
        backend.weight = weight.div_ceil(scale) as u16;
    }
}

/// Our checks start at fixed times, so one can't last longer than the interval.
pub fn check_timeout(
    directive: &str,
    timeout: Period,
    interval: Period,
    place: &Place,
    warnings: &mut Warnings,
) -> Period {
    if timeout > interval {
        warnings.add(
            place,
            format!(
                "`{directive}` gave a check {timeout} to answer, but here it gets only its \
                 interval of {interval}"
            ),
            "if a healthy server can be slower than that, raise `interval` and `timeout` under \
             `healthCheck`",
        );
    }
    timeout.min(interval)
}
