//! Who holds the VIP through each fault, and what clients see, with the real binary.
//!
//! These tests assert outcomes, with limits generous enough for a busy machine. benches/failover
//! measures the times.

mod address;
mod backends;
mod copies;
mod election;
mod faults;
mod firewall;
mod gateway;
pub mod hanging;
mod healing;
mod host;
mod load;
mod membership;
mod neighbours;
mod notify;
mod saturation;
mod step_down;
mod strangers;
pub mod support;
mod takeover;
mod unreachable;
mod unsuitable;
