//! How states and quantities are put into words, the same in `status`, the page and the metrics.

use crate::model::{AdminState, BackendStatus, Health};

/// Every value of [`backend_state`].
pub const BACKEND_STATES: [&str; 6] = [
    "ready",
    "not-ready",
    "silent",
    "unchecked",
    "drain",
    "maintenance",
];

/// What an operator has asked of a backend, or else its health.
pub fn backend_state(backend: &BackendStatus) -> &'static str {
    match backend.admin_state {
        AdminState::Enabled => health(backend.health),
        AdminState::Drain => "drain",
        AdminState::Maintenance => "maintenance",
    }
}

pub fn health(health: Health) -> &'static str {
    match health {
        Health::Ready => "ready",
        Health::NotReady => "not-ready",
        Health::Silent => "silent",
        Health::Unchecked => "unchecked",
    }
}

/// The name that a unit variant has in JSON.
pub fn variant(value: impl serde::Serialize) -> String {
    match serde_json::to_value(value) {
        Ok(serde_json::Value::String(name)) => name,
        _ => String::new(),
    }
}
