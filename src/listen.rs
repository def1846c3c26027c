//! Opens the TCP listeners, which all treat `::` as every address of both families.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use socket2::{Domain, Socket, Type};

/// A non-blocking listener. `prepare` sets options that must be in place before the bind.
/// On a host without IPv6, `::` means `0.0.0.0`.
pub fn open(
    address: SocketAddr,
    backlog: i32,
    prepare: impl Fn(&Socket) -> io::Result<()>,
) -> io::Result<Socket> {
    let open_at = |address: SocketAddr| {
        let socket = Socket::new(
            Domain::for_address(address),
            Type::STREAM.nonblocking(),
            None,
        )?;
        socket.set_reuse_address(true)?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        prepare(&socket)?;
        socket.bind(&address.into())?;
        socket.listen(backlog)?;
        Ok(socket)
    };
    open_at(address).or_else(|error: io::Error| {
        let lacks_ipv6 = matches!(
            error.raw_os_error(),
            Some(libc::EAFNOSUPPORT | libc::EADDRNOTAVAIL)
        );
        match lacks_ipv6 && address.ip() == Ipv6Addr::UNSPECIFIED {
            true => open_at((Ipv4Addr::UNSPECIFIED, address.port()).into()),
            false => Err(error),
        }
    })
}
