//! ICMP echo, of either family.

use std::net::{IpAddr, SocketAddr, SocketAddrV6};

use pnet_packet::util::checksum;
use socket2::{SockAddr, Socket};

use super::error::ErrorContext;
use super::filter::{Filter, IP_HEADER};
use super::{Result, ip, raw};

/// Tells our replies from those of other programs. Another instance's are as good as ours.
const IDENTIFIER: [u8; 2] = *b"kh";
/// An IPv4 socket gets the header too. A reply with IP options is missed, and none is expected.
const IPV4_HEADER: i32 = 20;

/// Pings one host. It never waits: replies are collected at the next call.
#[derive(Debug)]
pub struct Ping {
    socket: Socket,
    host: SockAddr,
    request: [u8; 8],
}

impl Ping {
    /// `link_index` is the scope of a link-local address.
    pub fn open(host: IpAddr, link_index: u32) -> Result<Self> {
        let (protocol, request, reply, start, address) = match host {
            IpAddr::V4(_) => (
                libc::IPPROTO_ICMP,
                8,
                0,
                IPV4_HEADER,
                SocketAddr::new(host, 0),
            ),
            IpAddr::V6(ip) => {
                let address = SocketAddrV6::new(ip, 0, 0, link_index).into();
                (libc::IPPROTO_ICMPV6, 128, 129, 0, address)
            }
        };
        let open = || {
            let socket = raw::open(raw::domain_of(host), protocol)?;
            let mut filter = Filter::default();
            let from = (
                IP_HEADER + if host.is_ipv4() { 12 } else { 8 },
                &ip::octets(host)[..],
            );
            filter.accept(&[from, (start, &[reply]), (start + 4, &IDENTIFIER)]);
            filter.attach(&socket)?;
            raw::discard_queued(&socket);
            Ok(socket)
        };
        let mut request = [request, 0, 0, 0, IDENTIFIER[0], IDENTIFIER[1], 0, 0];
        // For ICMPv6 the kernel replaces it.
        let sum = checksum(&request, ip::SKIP_NOTHING);
        request[2..4].copy_from_slice(&sum.to_be_bytes());
        let socket = open().doing(format_args!("open a socket to ping {host}"))?;
        Ok(Self {
            socket,
            host: address.into(),
            request,
        })
    }

    /// One that can't be sent goes unanswered, which is all that the caller asks.
    pub fn send(&self) {
        let _ = self.socket.send_to(&self.request, &self.host);
    }

    /// Whether a reply has come since the last call.
    pub fn take_replies(&self) -> bool {
        raw::discard_queued(&self.socket) > 0
    }
}
