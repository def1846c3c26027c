//! Who holds the VIP. It owns no socket and no clock: events and the time go in, and actions and
//! a deadline come out, so that production and simulation run the same code.
//!
//! The base is VRRP (RFC 9568 §6). A backup adds a witness (`watch`), and a holder adds a lease
//! (`tenure`), conflict resolution by ARP (`conflict`) and a planned `handover`.

mod conflict;
mod events;
mod handover;
mod isolation;
mod machine;
mod reason;
mod settings;
mod tenure;
pub mod timing;
mod watch;

pub use crate::model::Mac;
pub use events::{Action, Event, Finding, Peer, Speaker, Unfit};
pub use machine::Election;
pub use reason::Reason;
pub use settings::{Rank, Settings};
