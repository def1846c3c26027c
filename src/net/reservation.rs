//! Which VIPs have a kubeha-lb running for them on this host.
//!
//! A reservation is an abstract socket. Its name belongs to the network namespace, so another
//! instance sees it from any container, and it ends with its process.

use std::io;
use std::net::IpAddr;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

/// Lasts as long as the result. It fails with `AddrInUse` if `vip` is reserved already.
pub fn reserve(vip: IpAddr) -> io::Result<UnixDatagram> {
    UnixDatagram::bind_addr(&name(vip)?)
}

/// Whether an instance runs for `vip`, other than the one whose VIPs are `own`.
pub fn is_anothers(vip: IpAddr, own: &[IpAddr]) -> bool {
    let connect = || UnixDatagram::unbound()?.connect_addr(&name(vip)?);
    !own.contains(&vip) && connect().is_ok()
}

fn name(vip: IpAddr) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("kubeha-lb/{vip}"))
}
