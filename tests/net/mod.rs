//! The network mechanisms, each against the real kernel.

mod adverts;
mod codecs;
mod events;
mod inside;
mod instances;
pub mod interception;
mod lease;
mod neighbours;
mod port_6443;
mod resets;
