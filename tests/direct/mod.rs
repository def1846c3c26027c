//! `forwarding: direct`, with real daemons and the real kernel.
//!
//! These tests assert outcomes, with limits generous enough for a busy machine. With `--nocapture`
//! they print the times that they saw.

mod balancing;
mod blocked;
mod fallback;
mod faults;
mod hanging;
mod moves;
mod networks;
mod operating;
mod packets;
mod soak;
pub mod support;
mod table;
