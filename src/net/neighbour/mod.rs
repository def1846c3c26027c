//! ARP and IPv6 neighbour discovery: telling the link who has a VIP, and finding who else says so.

pub mod frame;
mod socket;

pub use socket::{NeighbourSocket, Sighting};
