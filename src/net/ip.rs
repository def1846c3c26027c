//! IP headers and checksums, for either family.

use std::net::{IpAddr, Ipv6Addr};

use pnet_packet::ip::IpNextHeaderProtocol;
use pnet_packet::ipv4::MutableIpv4Packet;
use pnet_packet::ipv6::MutableIpv6Packet;
use pnet_packet::util;

/// VRRP and neighbour discovery send this, to prove that no router was crossed.
pub const UNROUTED_TTL: u8 = 255;
/// The traffic class "network control", which switches drop last.
const NETWORK_CONTROL: u8 = 0xc0;
/// For pnet's checksums, which can leave out one word.
pub const SKIP_NOTHING: usize = usize::MAX;

/// A packet's addresses and protocol. If the families differ, it is taken as IPv6.
#[derive(Debug, Clone, Copy)]
pub struct Envelope {
    pub source: IpAddr,
    pub destination: IpAddr,
    pub protocol: IpNextHeaderProtocol,
}

impl Envelope {
    /// Sums `payload` and the pseudo-header. A payload that holds its own checksum gives zero.
    pub fn checksum(&self, payload: &[u8]) -> u16 {
        match (self.source, self.destination) {
            (IpAddr::V4(from), IpAddr::V4(to)) => {
                util::ipv4_checksum(payload, SKIP_NOTHING, &[], &from, &to, self.protocol)
            }
            (from, to) => {
                let (from, to) = (as_ipv6(from), as_ipv6(to));
                util::ipv6_checksum(payload, SKIP_NOTHING, &[], &from, &to, self.protocol)
            }
        }
    }

    /// Puts a header before `payload`. A raw socket fills in IPv4's checksum and identification.
    pub fn wrap(&self, payload: &[u8]) -> Vec<u8> {
        self.wrap_with_ttl(payload, UNROUTED_TTL)
    }

    pub fn wrap_with_ttl(&self, payload: &[u8], ttl: u8) -> Vec<u8> {
        const FITS: &str = "the buffer has a header's size";
        match (self.source, self.destination) {
            (IpAddr::V4(source), IpAddr::V4(destination)) => {
                let mut bytes = [0; MutableIpv4Packet::minimum_packet_size()];
                let length = bytes.len();
                let mut header = MutableIpv4Packet::new(&mut bytes).expect(FITS);
                header.set_version(4);
                header.set_header_length(length as u8 / 4);
                header.set_dscp(NETWORK_CONTROL >> 2);
                header.set_total_length((length + payload.len()) as u16);
                header.set_ttl(ttl);
                header.set_next_level_protocol(self.protocol);
                header.set_source(source);
                header.set_destination(destination);
                [&bytes, payload].concat()
            }
            (source, destination) => {
                let mut bytes = [0; MutableIpv6Packet::minimum_packet_size()];
                let mut header = MutableIpv6Packet::new(&mut bytes).expect(FITS);
                header.set_version(6);
                header.set_traffic_class(NETWORK_CONTROL);
                header.set_payload_length(payload.len() as u16);
                header.set_hop_limit(ttl);
                header.set_next_header(self.protocol);
                header.set_source(as_ipv6(source));
                header.set_destination(as_ipv6(destination));
                [&bytes, payload].concat()
            }
        }
    }
}

pub fn as_ipv6(ip: IpAddr) -> Ipv6Addr {
    match ip {
        IpAddr::V4(ip) => ip.to_ipv6_mapped(),
        IpAddr::V6(ip) => ip,
    }
}

pub fn octets(ip: IpAddr) -> Vec<u8> {
    match ip {
        IpAddr::V4(ip) => ip.octets().into(),
        IpAddr::V6(ip) => ip.octets().into(),
    }
}

pub fn from_octets(bytes: &[u8]) -> Option<IpAddr> {
    let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    v4.or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}
