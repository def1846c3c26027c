//! The peer channel, between real endpoints on loopback addresses.

mod compatibility;
mod delivery;
mod failures;
mod limits;
mod overrides;
mod rollouts;
mod secrets;
mod support;
