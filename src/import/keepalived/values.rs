//! keepalived's ways of writing times, switches and addresses.

use std::net::IpAddr;
use std::time::Duration;

use super::tree::Statement;
use crate::config::{Address, Period};

/// Seconds, perhaps with a fraction, to the millisecond.
pub fn seconds(text: &str) -> Option<Period> {
    let milliseconds = (text.parse::<f64>().ok()? * 1000.0).round();
    let period = Period(Duration::from_millis(milliseconds as u64));
    (milliseconds >= 0.0).then_some(period.min(Period::LONGEST))
}

pub fn address(text: &str) -> Option<IpAddr> {
    text.parse().ok().map(|Address(ip)| ip)
}

/// A switch is on unless its value says otherwise.
pub fn is_on(switch: &Statement) -> bool {
    !["off", "false", "no"].contains(&switch.value())
}
