//! The types that the proxy, the election, the peers and the admin side share.

mod backend;
mod cluster;
mod request;
mod status;

pub use backend::*;
pub use cluster::*;
pub use request::*;
pub use status::*;
