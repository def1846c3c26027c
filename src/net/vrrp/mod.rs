//! VRRP on the wire.

mod packet;
mod socket;

pub use packet::{Advert, Auth, Malformed, decode_ipv4, multicast_group};
pub use socket::{Received, VrrpSocket};
