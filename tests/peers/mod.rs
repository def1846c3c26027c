//! The peer channel, between real endpoints.

mod compatibility;
mod daemons;
mod delivery;
mod failures;
mod limits;
mod overrides;
mod rollouts;
mod secrets;
mod support;
