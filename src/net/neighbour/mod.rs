//! ARP and IPv6 neighbour discovery: telling the link who has a VIP, and finding who else says so.

pub mod frame;
mod owners;
mod probe;
mod quota;
mod socket;

pub use owners::OwnerProbe;
pub use probe::NeighbourProbe;
pub use socket::{NeighbourSocket, Sighting};
