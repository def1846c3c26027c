//! The standing checks, which ask what a client would find: at the VIP, at each node's service
//! port, and on the way back through the gateway.

mod gateway;
mod hearing;
mod ports;
mod vip;

use std::time::Instant;

pub use gateway::GatewayCheck;
pub use hearing::{CHANNEL_SILENCE, Hearing};
pub use ports::{Pace, PortChecks};
pub use vip::VipCheck;

/// What stays true from one holder to the next. A backup keeps the [`VipCheck`] itself.
#[derive(Debug, Default)]
pub struct Checks {
    pub ports: PortChecks,
    pub gateway: GatewayCheck,
    pub hearing: Hearing,
    /// This host has the VIP on another interface too, so it would answer its own probes.
    pub has_copy: bool,
    pub is_in_subnet: Option<bool>,
    pub is_link_narrow: bool,
    /// When the holder's link was last found full.
    pub was_slow: Option<Instant>,
    /// A holder's announcement has arrived, so this node's interface is on the VIP's network.
    pub has_heard_holder: bool,
    /// When the VIP last gave this node or a peer a good answer, under any holder.
    pub vip_answered: Option<Instant>,
    /// The VIP answers while its holder's own address doesn't, so a closed port says nothing.
    pub are_ports_misleading: bool,
}
