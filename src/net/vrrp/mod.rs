//! VRRP on the wire.

mod packet;
mod socket;

pub use packet::{decode_ipv4, multicast_group};
pub use socket::{Received, VrrpSocket};

pub use crate::model::{Advert, Auth, Malformed};
