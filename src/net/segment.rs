//! Sends single TCP segments that belong to no socket.

use std::io;
use std::net::{IpAddr, SocketAddr};

use pnet_packet::ip::IpNextHeaderProtocols::Tcp;
use pnet_packet::tcp::{MutableTcpPacket, TcpFlags};
use socket2::Domain;

use super::Result;
use super::error::ErrorContext;
use super::ip::{Envelope, UNROUTED_TTL};
use super::raw::{Egress, Sender};

/// When to repeat [`Segment::stray_syn_ack`] after its first two seconds, in milliseconds from the
/// first try. A switch or a router may need that long to learn the way to or from a new holder.
pub const LATE_ROUNDS_MS: [u64; 11] = [
    3500, 5000, 7000, 10_000, 13_000, 16_000, 20_000, 25_000, 30_000, 45_000, 60_000,
];

#[derive(Debug, Clone, Copy)]
pub struct Segment<'a> {
    pub source: SocketAddr,
    pub destination: SocketAddr,
    /// Whom to hand it to. The kernel routes by this address, and not by the destination.
    pub next_hop: IpAddr,
    pub flags: u8,
    pub ttl: u8,
    pub payload: &'a [u8],
}

impl Segment<'_> {
    /// A reset must carry the exact sequence number, which we don't know. But a connected socket
    /// answers a stray SYN-ACK with an ACK that has it (RFC 5961 §4), and that ACK can be answered
    /// with a valid reset. Conntrack lets a SYN-ACK through where it would drop a bare ACK as out
    /// of the window. On its own, it does a live connection no harm.
    pub fn stray_syn_ack(source: SocketAddr, destination: SocketAddr) -> Self {
        let canonical = |one: SocketAddr| SocketAddr::new(one.ip().to_canonical(), one.port());
        Self {
            source: canonical(source),
            destination: canonical(destination),
            next_hop: destination.ip().to_canonical(),
            flags: TcpFlags::SYN | TcpFlags::ACK,
            ttl: UNROUTED_TTL,
            payload: &[],
        }
    }
}

#[derive(Debug)]
pub struct SegmentSender {
    ipv4: Sender,
    /// `None` on a host without IPv6.
    ipv6: Option<Sender>,
}

impl SegmentSender {
    /// With a `mark`, rules can tell its packets from all others.
    pub fn open(mark: Option<u32>) -> Result<Self> {
        let egress = mark.map_or(Egress::Routed, Egress::Marked);
        let ipv4 = Sender::open(Domain::IPV4, egress.clone());
        Ok(Self {
            ipv4: ipv4.doing("open a raw socket to reset clients")?,
            ipv6: Sender::open(Domain::IPV6, egress).ok(),
        })
    }

    /// After `WouldBlock`, wait a millisecond and try again. Any other error concerns this
    /// segment alone.
    pub fn send(&self, segment: Segment) -> io::Result<()> {
        let envelope = Envelope {
            source: segment.source.ip(),
            destination: segment.destination.ip(),
            protocol: Tcp,
        };
        let sender = match (envelope.source.is_ipv4(), envelope.destination.is_ipv4()) {
            (true, true) => &self.ipv4,
            (false, false) => self.ipv6.as_ref().ok_or(io::ErrorKind::Unsupported)?,
            _ => return Err(io::ErrorKind::InvalidInput.into()),
        };

        let mut bytes = [
            &[0; MutableTcpPacket::minimum_packet_size()],
            segment.payload,
        ]
        .concat();
        let mut header = MutableTcpPacket::new(&mut bytes).expect("the buffer fits a header");
        header.set_source(segment.source.port());
        header.set_destination(segment.destination.port());
        header.set_data_offset(5);
        header.set_flags(segment.flags);
        // With 0, conntrack takes a SYN-ACK on an assumed connection for the answer to a SYN.
        header.set_acknowledgement((segment.flags == TcpFlags::SYN | TcpFlags::ACK).into());
        header.set_window(u16::MAX);
        let checksum = envelope.checksum(pnet_packet::Packet::packet(&header));
        header.set_checksum(checksum);
        // One that goes straight to its destination takes the route of its source's own packets.
        let is_direct = segment.next_hop == envelope.destination;
        sender.send_packet(
            &envelope.wrap_with_ttl(&bytes, segment.ttl),
            is_direct.then_some(envelope.source),
            segment.next_hop,
        )
    }
}
