//! The network mechanisms, each against the real kernel.

#[path = "../lab/mod.rs"]
mod lab;

mod adverts;
mod codecs;
mod events;
mod inside;
mod interception;
mod lease;
mod neighbours;
mod port_6443;
mod resets;
