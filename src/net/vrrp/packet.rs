//! Advertisements of version 2 (RFC 3768 §5) and version 3 (RFC 9568 §5).

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use pnet_packet::ip::IpNextHeaderProtocols::Vrrp;
use pnet_packet::ipv4::Ipv4Packet;
use pnet_packet::util;

use crate::model::{Advert, Auth, Malformed};
use crate::net::ip::{self, Envelope, SKIP_NOTHING, UNROUTED_TTL};

const ADVERTISEMENT: u8 = 1;
const HEADER_LENGTH: usize = 8;
const PASSWORD_LENGTH: usize = Auth::PASSWORD_LENGTH;
const MAX_CENTISECONDS: u16 = 0x0fff;

/// The group for the family of `source`.
pub fn multicast_group(source: IpAddr) -> IpAddr {
    match source {
        IpAddr::V4(_) => Ipv4Addr::new(224, 0, 0, 18).into(),
        IpAddr::V6(_) => Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 0x12).into(),
    }
}

pub(super) fn envelope(source: IpAddr, destination: IpAddr) -> Envelope {
    Envelope {
        source,
        destination,
        protocol: Vrrp,
    }
}

impl Advert {
    /// The message, without an IP header.
    pub fn encode(&self, source: IpAddr, destination: IpAddr) -> Vec<u8> {
        let addresses = (self.addresses.iter())
            .filter(|address| address.is_ipv4() == source.is_ipv4())
            .take(u8::MAX.into());
        let count = addresses.clone().count() as u8;
        let first = self.version << 4 | ADVERTISEMENT;
        let mut message = vec![first, self.router_id, self.priority, count, 0, 0, 0, 0];
        message.extend(addresses.flat_map(|address| ip::octets(*address)));

        let checksum = if self.version == 2 {
            let (kind, password) = match self.auth {
                Auth::None => (0, [0; PASSWORD_LENGTH]),
                Auth::Password(password) => (1, password),
                Auth::Other(kind) => (kind, [0; PASSWORD_LENGTH]),
            };
            message[4] = kind;
            message[5] = self.interval_in(1000, u8::MAX.into()) as u8;
            message.extend(password);
            util::checksum(&message, SKIP_NOTHING)
        } else {
            message[4..6].copy_from_slice(&self.interval_in(10, MAX_CENTISECONDS).to_be_bytes());
            // RFC 9568 §5.2.8 has no pseudo-header for IPv4, but keepalived requires one.
            envelope(source, destination).checksum(&message)
        };
        message[6..8].copy_from_slice(&checksum.to_be_bytes());
        message
    }

    fn interval_in(&self, unit_ms: u128, most: u16) -> u16 {
        let nearest = (self.interval.as_millis() + unit_ms / 2) / unit_ms;
        nearest.clamp(1, most.into()) as u16
    }

    /// Reads a message that came with these fields in its IP header.
    pub fn decode(
        message: &[u8],
        source: IpAddr,
        destination: IpAddr,
        ttl: u8,
    ) -> Result<Self, Malformed> {
        // Unicast may cross routers: keepalived does not check its TTL either.
        if destination.is_multicast() && ttl != UNROUTED_TTL {
            return Err(Malformed::Ttl);
        }
        let (header, body) =
            (message.split_first_chunk::<HEADER_LENGTH>()).ok_or(Malformed::Length)?;
        let [first, router_id, priority, count, fifth, sixth, ..] = *header;
        let version = first >> 4;
        let (address_length, password_length) = match (version, source) {
            (2, IpAddr::V4(_)) => (4, PASSWORD_LENGTH),
            (3, IpAddr::V4(_)) => (4, 0),
            (3, IpAddr::V6(_)) => (16, 0),
            _ => return Err(Malformed::Version),
        };
        if first & 0x0f != ADVERTISEMENT {
            return Err(Malformed::Type);
        }
        let (addresses, password) = (body.split_at_checked(usize::from(count) * address_length))
            .filter(|(_, password)| password.len() == password_length)
            .ok_or(Malformed::Length)?;
        if !has_valid_checksum(message, version, source, destination) {
            return Err(Malformed::Checksum);
        }

        let (interval, auth) = match password.try_into() {
            Ok(password) => {
                let auth = match fifth {
                    0 => Auth::None,
                    1 => Auth::Password(password),
                    kind => Auth::Other(kind),
                };
                (Duration::from_secs(sixth.into()), auth)
            }
            Err(_) => {
                let hundredths = u16::from_be_bytes([fifth, sixth]) & MAX_CENTISECONDS;
                (Duration::from_millis(10) * hundredths.into(), Auth::None)
            }
        };
        if interval.is_zero() {
            return Err(Malformed::Interval);
        }
        let addresses = addresses.chunks(address_length);
        Ok(Self {
            version,
            router_id,
            priority,
            interval,
            addresses: addresses.filter_map(ip::from_octets).collect(),
            auth,
        })
    }
}

fn has_valid_checksum(message: &[u8], version: u8, source: IpAddr, destination: IpAddr) -> bool {
    let alone = || util::checksum(message, SKIP_NOTHING) == 0;
    let toward = |destination| envelope(source, destination).checksum(message) == 0;
    match (version, source) {
        (2, _) => alone(),
        // keepalived's form, the RFC's, and that of keepalived's unicast before 1.3.7.
        (_, IpAddr::V4(_)) => toward(destination) || alone() || toward(multicast_group(source)),
        (_, IpAddr::V6(_)) => toward(destination),
    }
}

/// Reads a packet that still has its IPv4 header, and returns its sender too.
pub fn decode_ipv4(packet: &[u8]) -> (IpAddr, Result<Advert, Malformed>) {
    let Some(header) = Ipv4Packet::new(packet) else {
        return (Ipv4Addr::UNSPECIFIED.into(), Err(Malformed::Length));
    };
    let (source, destination) = (header.get_source().into(), header.get_destination().into());
    let message = packet.get(usize::from(header.get_header_length()) * 4..);
    let message = message.unwrap_or_default();
    let advert = Advert::decode(message, source, destination, header.get_ttl());
    (source, advert)
}
