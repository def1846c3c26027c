//! What a rule can ask of a packet.

use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::time::Duration;

use libc::{NFT_CMP_EQ, NFT_CMP_NEQ};

use super::{FIRST, Field, NETWORK, Rule, TRANSPORT};
use crate::net::attributes::Attributes;
use crate::net::nftables::Family;
use crate::net::{Mac, ip};

impl Rule {
    /// A rule for packets of `ip`'s family, in a table of that family.
    pub fn like(ip: IpAddr) -> Self {
        Self {
            expressions: Attributes::default(),
            destinations: None,
            is_ipv4: ip.is_ipv4(),
            has_protocol: false,
        }
    }

    /// A rule for packets of `ip`'s family, in an `inet` table.
    pub fn in_inet(ip: IpAddr) -> Self {
        Self::like(ip)
            .load_meta(libc::NFT_META_NFPROTO)
            .equals(&[Family::of(ip) as u8])
    }

    /// A rule for packets of `ip`'s family, in a `netdev` table.
    pub fn in_netdev(ip: IpAddr) -> Self {
        let rule = Self::like(ip);
        let ether_type = rule.ether_type();
        rule.load_meta(libc::NFT_META_PROTOCOL).equals(&ether_type)
    }

    /// `meta l4proto PROTOCOL`. Without it, transport fields are taken as TCP's.
    pub fn if_protocol(mut self, protocol: i32) -> Self {
        self.has_protocol = true;
        self.load_meta(libc::NFT_META_L4PROTO)
            .equals(&[protocol as u8])
    }

    /// `ip saddr ADDRESS`
    pub fn if_from(self, address: IpAddr) -> Self {
        self.load(&[Field::Source]).equals(&ip::octets(address))
    }

    /// `ip daddr ADDRESS`
    pub fn if_to(self, address: IpAddr) -> Self {
        self.load(&[Field::Destination])
            .equals(&ip::octets(address))
    }

    /// `ip daddr ADDRESS tcp dport PORT`
    pub fn if_toward(self, destination: SocketAddr) -> Self {
        self.if_to(destination.ip())
            .load(&[Field::DestinationPort])
            .equals(&destination.port().to_be_bytes())
    }

    /// `tcp sport PORT`
    pub fn if_from_port(self, port: u16) -> Self {
        self.load(&[Field::SourcePort]).equals(&port.to_be_bytes())
    }

    /// `ip ttl TTL`
    pub fn if_ttl(self, ttl: u8) -> Self {
        self.load_ttl(1).equals(&[ttl])
    }

    /// `ip ttl FIRST-LAST`
    pub fn if_ttl_in(self, range: RangeInclusive<u8>) -> Self {
        self.load_ttl(1)
            .compare(libc::NFT_CMP_GTE, &[*range.start()])
            .compare(libc::NFT_CMP_LTE, &[*range.end()])
    }

    /// `ip frag-off & 0x3fff == 0`, or `ip6 nexthdr tcp`
    pub fn if_unfragmented(self) -> Self {
        match self.is_ipv4 {
            true => self
                .load_bytes(FIRST, NETWORK, 6, 2)
                .mask(&[0x3f, 0xff], &[0; 2])
                .equals(&[0; 2]),
            false => self
                .load_bytes(FIRST, NETWORK, 6, 1)
                .equals(&[libc::IPPROTO_TCP as u8]),
        }
    }

    /// `tcp flags FLAGS / AMONG`
    pub fn if_flags(self, flags: u8, among: u8) -> Self {
        self.tcp()
            .load_bytes(FIRST, TRANSPORT, 13, 1)
            .mask(&[among], &[0])
            .equals(&[flags])
    }

    /// `tcp flags syn / syn,ack`
    pub fn if_opening(self) -> Self {
        use pnet_packet::tcp::TcpFlags::{ACK, SYN};
        self.if_flags(SYN, SYN | ACK)
    }

    /// `icmp type destination-unreachable icmp code frag-needed`, or `icmpv6 type packet-too-big`
    pub fn if_too_big(self) -> Self {
        let (protocol, kind): (_, &[u8]) = match self.is_ipv4 {
            true => (libc::IPPROTO_ICMP, &[3, 4]),
            false => (libc::IPPROTO_ICMPV6, &[2]),
        };
        self.if_protocol(protocol)
            .load_bytes(FIRST, TRANSPORT, 0, kind.len() as i32)
            .equals(kind)
    }

    /// `FIELD . FIELD @SET`
    pub fn if_in(self, key: &[Field], set: &str) -> Self {
        let lookup = Attributes::default()
            .text(1, set) // LOOKUP_SET
            .number(2, FIRST); // LOOKUP_SREG
        self.load(key).then("lookup", lookup)
    }

    /// `FIELD . FIELD != @SET`
    pub fn unless_in(self, key: &[Field], set: &str) -> Self {
        let lookup = Attributes::default()
            .text(1, set) // LOOKUP_SET
            .number(2, FIRST) // LOOKUP_SREG
            .number(5, libc::NFT_LOOKUP_F_INV); // LOOKUP_FLAGS
        self.load(key).then("lookup", lookup)
    }

    /// `meta mark MARK`
    pub fn if_marked(self, mark: u32) -> Self {
        self.load_meta(libc::NFT_META_MARK)
            .equals(&mark.to_ne_bytes())
    }

    /// `meta pkttype host`
    pub fn if_for_this_host(self) -> Self {
        self.load_meta(libc::NFT_META_PKTTYPE)
            .equals(&[libc::PACKET_HOST])
    }

    /// `iifname NAME`
    pub fn if_from_interface(self, name: &str) -> Self {
        self.compare_interface(name, NFT_CMP_EQ)
    }

    /// `iifname != NAME`
    pub fn unless_from_interface(self, name: &str) -> Self {
        self.compare_interface(name, NFT_CMP_NEQ)
    }

    /// `ether type ip`, or `ip6`. The kernel sets a VLAN's tag aside before ingress, and only this
    /// field still shows it.
    pub fn if_untagged(self) -> Self {
        let ether_type = self.ether_type();
        self.if_ethernet()
            .load_bytes(FIRST, libc::NFT_PAYLOAD_LL_HEADER, 12, 2)
            .equals(&ether_type)
    }

    /// `ether daddr != MAC`
    pub fn unless_to_mac(self, mac: Mac) -> Self {
        self.if_ethernet()
            .load_bytes(FIRST, libc::NFT_PAYLOAD_LL_HEADER, 0, 6)
            .compare(NFT_CMP_NEQ, &mac)
    }

    /// `fib daddr type != local`
    pub fn unless_to_local(self) -> Self {
        self.compare_with_local(2, NFT_CMP_NEQ) // FIB_F_DADDR
    }

    /// `fib daddr type local`
    pub fn if_to_local(self) -> Self {
        self.compare_with_local(2, NFT_CMP_EQ) // FIB_F_DADDR
    }

    /// `fib saddr type local`
    pub fn if_from_local(self) -> Self {
        self.compare_with_local(1, NFT_CMP_EQ) // FIB_F_SADDR
    }

    /// `fib saddr type != local`
    pub fn unless_from_local(self) -> Self {
        self.compare_with_local(1, NFT_CMP_NEQ) // FIB_F_SADDR
    }

    /// `ct state STATES`, as bits of `conntrack::state`.
    pub fn if_state(self, states: u32) -> Self {
        self.load_ct(libc::NFT_CT_STATE)
            .compare_bits(states, NFT_CMP_NEQ)
    }

    /// `ct status STATUS`, as bits of `conntrack::status`.
    pub fn if_status(self, status: u32) -> Self {
        self.load_ct(libc::NFT_CT_STATUS)
            .compare_bits(status, NFT_CMP_NEQ)
    }

    /// `ct status ! STATUS`
    pub fn unless_status(self, status: u32) -> Self {
        self.load_ct(libc::NFT_CT_STATUS)
            .compare_bits(status, NFT_CMP_EQ)
    }

    /// `ct original ip daddr ADDRESS ct original proto-dst PORT`
    pub fn if_dialled(self, service: SocketAddr) -> Self {
        let original = |key| {
            Attributes::default()
                .number(1, FIRST)
                .number(2, key)
                .bytes(3, &[0])
        }; // CT_DIRECTION
        let address = if self.is_ipv4 {
            libc::NFT_CT_DST_IP
        } else {
            libc::NFT_CT_DST_IP6
        };
        self.tcp()
            .then("ct", original(address))
            .equals(&ip::octets(service.ip()))
            .then("ct", original(libc::NFT_CT_PROTO_DST))
            .equals(&service.port().to_be_bytes())
    }

    /// `ct expiration < TIME`
    pub fn if_expires_within(self, time: Duration) -> Self {
        let milliseconds = time.as_millis() as u32;
        self.load_ct(libc::NFT_CT_EXPIRATION)
            .swap_to_big_endian(4)
            .compare(libc::NFT_CMP_LT, &milliseconds.to_be_bytes())
    }

    /// `ct bytes >= 0`. Having it in any rule makes conntrack count bytes.
    pub fn if_counted(self) -> Self {
        self.load_ct(libc::NFT_CT_BYTES)
            .swap_to_big_endian(8)
            .compare(libc::NFT_CMP_GTE, &[0; 8])
    }

    /// `socket wildcard 1`: only a listener on every address would take it.
    pub fn if_wildcard_listener(self) -> Self {
        self.load_socket(2).equals(&[1]) // SOCKET_WILDCARD
    }

    /// `socket wildcard 0`: a connected socket takes it, or a listener bound to this very address.
    pub fn if_bound_socket(self) -> Self {
        self.load_socket(2).equals(&[0]) // SOCKET_WILDCARD
    }

    /// `socket transparent 0`: an ordinary socket of any kind takes it.
    pub fn if_any_socket(self) -> Self {
        self.load_socket(0).equals(&[0]) // SOCKET_TRANSPARENT
    }
}
