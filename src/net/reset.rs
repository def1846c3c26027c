//! Makes the clients of a lost holder notice.

use std::io;

use pnet_packet::ip::IpNextHeaderProtocols::Tcp;
use pnet_packet::tcp::{MutableTcpPacket, TcpFlags};
use socket2::Domain;

use super::Result;
use super::error::ErrorContext;
use super::ip::Envelope;
use super::raw::{Egress, Sender};
use crate::model::ClientConnection;

/// A reset must carry the exact sequence number, which died with the old holder. But a client
/// answers a stray SYN-ACK with an ACK that has it (RFC 5961 §4), and our kernel, which knows no
/// such connection, answers that with a valid reset. Conntrack lets a SYN-ACK through where it
/// would drop a bare ACK as out of the window.
#[derive(Debug)]
pub struct Resetter {
    ipv4: Sender,
    /// `None` on a host without IPv6.
    ipv6: Option<Sender>,
}

impl Resetter {
    pub fn open() -> Result<Self> {
        let ipv4 = Sender::open(Domain::IPV4, Egress::Routed);
        Ok(Self {
            ipv4: ipv4.doing("open a raw socket to reset clients")?,
            ipv6: Sender::open(Domain::IPV6, Egress::Routed).ok(),
        })
    }

    /// Call it once the VIP is here and announced. After `WouldBlock`, wait a millisecond and
    /// try the same connection again. Any other error concerns this client alone.
    pub fn provoke(&self, connection: &ClientConnection) -> io::Result<()> {
        let envelope = Envelope {
            source: connection.service.ip().to_canonical(),
            destination: connection.client.ip().to_canonical(),
            protocol: Tcp,
        };
        let sender = match (envelope.source.is_ipv4(), envelope.destination.is_ipv4()) {
            (true, true) => &self.ipv4,
            (false, false) => self.ipv6.as_ref().ok_or(io::ErrorKind::Unsupported)?,
            _ => return Err(io::ErrorKind::InvalidInput.into()),
        };

        let mut bytes = [0; MutableTcpPacket::minimum_packet_size()];
        let mut segment = MutableTcpPacket::new(&mut bytes).expect("the buffer fits a header");
        segment.set_source(connection.service.port());
        segment.set_destination(connection.client.port());
        segment.set_data_offset(5);
        segment.set_flags(TcpFlags::SYN | TcpFlags::ACK);
        segment.set_window(u16::MAX);
        let checksum = envelope.checksum(pnet_packet::Packet::packet(&segment));
        segment.set_checksum(checksum);
        sender.send(envelope, &bytes)
    }
}
