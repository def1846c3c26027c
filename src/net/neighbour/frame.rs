//! Ethernet frames of ARP (RFC 826, RFC 5227) and neighbour discovery (RFC 4861).

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use pnet_packet::Packet;
use pnet_packet::arp::{ArpHardwareTypes, ArpOperation, ArpOperations};
use pnet_packet::arp::{ArpPacket, MutableArpPacket};
use pnet_packet::ethernet::{EtherType, EtherTypes, EthernetPacket};
use pnet_packet::ip::IpNextHeaderProtocols::Icmpv6;
use pnet_packet::ipv6::Ipv6Packet;

use crate::net::Mac;
use crate::net::ip::{self, Envelope, UNROUTED_TTL};

const BROADCAST: Mac = [0xff; 6];
const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);

pub(super) const SOLICITATION: u8 = 135;
pub(super) const ADVERTISEMENT: u8 = 136;
const ROUTER: u8 = 0x80;
const SOLICITED: u8 = 0x40;
const OVERRIDE: u8 = 0x20;
const SOURCE_MAC_OPTION: u8 = 1;
const TARGET_MAC_OPTION: u8 = 2;

/// A frame's statement that `ip` is at `mac`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Claim {
    pub ip: IpAddr,
    pub mac: Mac,
    /// Nobody asked: it was sent to change every cache on the link.
    pub is_announcement: bool,
    /// The sender's own address, if the frame is an [`introduction`].
    pub introduces: Option<IpAddr>,
}

/// The two forms of an ARP announcement. Some devices heed only one, so they are sent in turn.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Form {
    #[default]
    Request,
    Reply,
}

/// A frame that points every cache on the link at `mac`.
pub fn announcement(ip: IpAddr, mac: Mac, form: Form, is_router: bool) -> Vec<u8> {
    match (ip, form) {
        (IpAddr::V4(ip), Form::Request) => arp(ArpOperations::Request, (mac, ip), ([0; 6], ip)),
        (IpAddr::V4(ip), Form::Reply) => arp(ArpOperations::Reply, (mac, ip), (mac, ip)),
        (IpAddr::V6(ip), _) => {
            let flags = if is_router { ROUTER } else { 0 } | OVERRIDE;
            let message = message(ADVERTISEMENT, flags, ip, TARGET_MAC_OPTION, mac);
            discovery(mac, ip, ALL_NODES, message)
        }
    }
}

/// Says that the host which has `vip` is also at `own`. Both frames are valid, draw no answer, and
/// are of a form that no kernel sends: a request whose target is the sender itself, and an unasked
/// advertisement from another address that overrides nothing.
pub fn introduction(vip: IpAddr, mac: Mac, own: IpAddr, is_router: bool) -> Vec<u8> {
    match (vip, own) {
        (IpAddr::V4(vip), IpAddr::V4(own)) => arp(ArpOperations::Request, (mac, vip), (mac, own)),
        (vip, own) => {
            let flags = if is_router { ROUTER } else { 0 };
            let message = message(
                ADVERTISEMENT,
                flags,
                ip::as_ipv6(vip),
                TARGET_MAC_OPTION,
                mac,
            );
            discovery(mac, ip::as_ipv6(own), ALL_NODES, message)
        }
    }
}

/// Asks who has `ip`, in a way that teaches no cache anything about it, and that a host answers
/// even if the asker has `ip` too.
///
/// ARP asks from 0.0.0.0. IPv6 asks from `asker`, because a question from `::` is answered with
/// an announcement to everyone.
pub fn probe(ip: IpAddr, mac: Mac, asker: Ipv6Addr) -> Vec<u8> {
    match ip {
        IpAddr::V4(_) => question(ip, mac, Ipv4Addr::UNSPECIFIED.into()),
        IpAddr::V6(_) => question(ip, mac, asker.into()),
    }
}

/// Asks who has `ip`, as the kernel would from `asker`.
pub fn question(ip: IpAddr, mac: Mac, asker: IpAddr) -> Vec<u8> {
    match (ip, asker) {
        (IpAddr::V4(ip), IpAddr::V4(asker)) => {
            arp(ArpOperations::Request, (mac, asker), ([0; 6], ip))
        }
        (ip, asker) => {
            let (ip, asker) = (ip::as_ipv6(ip), ip::as_ipv6(asker));
            let prefix = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 1, 0xff00, 0);
            let solicited_node = prefix | Ipv6Addr::from_bits(ip.to_bits() & 0xff_ffff);
            let message = message(SOLICITATION, 0, ip, SOURCE_MAC_OPTION, mac);
            discovery(mac, asker, solicited_node, message)
        }
    }
}

fn arp(operation: ArpOperation, sender: (Mac, Ipv4Addr), target: (Mac, Ipv4Addr)) -> Vec<u8> {
    let mut bytes = [0; ArpPacket::minimum_packet_size()];
    let mut packet = MutableArpPacket::new(&mut bytes).expect("the buffer has a packet's size");
    packet.set_hardware_type(ArpHardwareTypes::Ethernet);
    packet.set_protocol_type(EtherTypes::Ipv4);
    packet.set_hw_addr_len(6);
    packet.set_proto_addr_len(4);
    packet.set_operation(operation);
    packet.set_sender_hw_addr(sender.0.into());
    packet.set_sender_proto_addr(sender.1);
    packet.set_target_hw_addr(target.0.into());
    packet.set_target_proto_addr(target.1);
    ethernet(sender.0, BROADCAST, EtherTypes::Arp, &bytes)
}

fn message(kind: u8, flags: u8, target: Ipv6Addr, option: u8, mac: Mac) -> Vec<u8> {
    let header = [kind, 0, 0, 0, flags, 0, 0, 0];
    [&header[..], &target.octets(), &[option, 1], &mac].concat()
}

fn discovery(mac: Mac, source: Ipv6Addr, group: Ipv6Addr, mut message: Vec<u8>) -> Vec<u8> {
    let envelope = envelope(source, group);
    let checksum = envelope.checksum(&message);
    message[2..4].copy_from_slice(&checksum.to_be_bytes());
    let [.., a, b, c, d] = group.octets();
    let group_mac = [0x33, 0x33, a, b, c, d];
    ethernet(mac, group_mac, EtherTypes::Ipv6, &envelope.wrap(&message))
}

fn envelope(source: Ipv6Addr, destination: Ipv6Addr) -> Envelope {
    Envelope {
        source: source.into(),
        destination: destination.into(),
        protocol: Icmpv6,
    }
}

fn ethernet(source: Mac, destination: Mac, kind: EtherType, payload: &[u8]) -> Vec<u8> {
    [&destination[..], &source, &kind.0.to_be_bytes(), payload].concat()
}

/// What a frame says about its sender. `None` if it says nothing, or a host would discard it.
pub fn decode(frame: &[u8]) -> Option<Claim> {
    let frame = EthernetPacket::new(frame)?;
    let claim = match frame.get_ethertype() {
        EtherTypes::Arp => decode_arp(&ArpPacket::new(frame.payload())?),
        EtherTypes::Ipv6 => {
            let packet = Ipv6Packet::new(frame.payload())?;
            decode_discovery(&packet, frame.get_source().octets())
        }
        _ => None,
    };
    claim.filter(|claim| !claim.ip.is_unspecified())
}

fn decode_arp(packet: &ArpPacket) -> Option<Claim> {
    let is_valid = packet.get_protocol_type() == EtherTypes::Ipv4
        && (packet.get_hw_addr_len(), packet.get_proto_addr_len()) == (6, 4)
        && [ArpOperations::Request, ArpOperations::Reply].contains(&packet.get_operation());
    let (sender, target) = (
        packet.get_sender_proto_addr(),
        packet.get_target_proto_addr(),
    );
    let is_introduction = packet.get_operation() == ArpOperations::Request
        && packet.get_target_hw_addr() == packet.get_sender_hw_addr()
        && sender != target;
    is_valid.then(|| Claim {
        ip: sender.into(),
        mac: packet.get_sender_hw_addr().octets(),
        is_announcement: sender == target,
        introduces: is_introduction.then_some(target.into()),
    })
}

fn decode_discovery(packet: &Ipv6Packet, sender: Mac) -> Option<Claim> {
    let message = packet.payload();
    let (&[kind, code, _, _, flags, ..], rest) = message.split_first_chunk::<8>()?;
    let (target, options) = rest.split_at_checked(16)?;
    let is_valid = packet.get_next_header() == Icmpv6
        && packet.get_hop_limit() == UNROUTED_TTL
        && code == 0
        && envelope(packet.get_source(), packet.get_destination()).checksum(message) == 0;
    let (ip, option) = match kind {
        SOLICITATION if is_valid => (packet.get_source().into(), SOURCE_MAC_OPTION),
        ADVERTISEMENT if is_valid => (ip::from_octets(target)?, TARGET_MAC_OPTION),
        _ => return None,
    };
    let source = packet.get_source();
    let is_introduction = kind == ADVERTISEMENT
        && flags & (SOLICITED | OVERRIDE) == 0
        && ip != IpAddr::V6(source)
        && !source.is_unicast_link_local();
    Some(Claim {
        ip,
        mac: mac_in_options(options, option).unwrap_or(sender),
        is_announcement: kind == ADVERTISEMENT && flags & SOLICITED == 0,
        introduces: is_introduction.then_some(source.into()),
    })
}

/// Each option is a type, a length in units of 8 bytes, and its value.
fn mac_in_options(mut options: &[u8], wanted: u8) -> Option<Mac> {
    while let &[kind, units @ 1..=u8::MAX, ..] = options {
        let (option, rest) = options.split_at_checked(usize::from(units) * 8)?;
        if kind == wanted {
            return option[2..].try_into().ok();
        }
        options = rest;
    }
    None
}
