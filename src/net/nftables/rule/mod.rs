//! Builds one rule. Each public method is given with the words that `nft list` prints for it.

mod matches;
mod statements;

use std::net::SocketAddr;

use libc::NFT_CMP_EQ;
use libc::{NFT_PAYLOAD_NETWORK_HEADER as NETWORK, NFT_PAYLOAD_TRANSPORT_HEADER as TRANSPORT};

use crate::net::attributes::Attributes;
use crate::net::ip;

/// Registers are numbered by the word, and these two leave room for an IPv6 address.
const FIRST: i32 = libc::NFT_REG32_00;
const SECOND: i32 = libc::NFT_REG32_04;

/// A field of the IP or the TCP header.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Field {
    Source,
    Destination,
    SourcePort,
    DestinationPort,
    Sequence,
}

/// How a packet picks one of several chains.
#[derive(Debug, Clone, Copy)]
pub enum Selector {
    /// `numgen inc`
    Counter,
    /// `jhash FIELDS seed SEED`. Without a seed, each kernel would draw its own.
    Hash(&'static [Field], u32),
}

#[derive(Debug, Clone)]
pub struct Rule {
    pub(super) expressions: Attributes,
    /// The chains of a verdict map that ends the rule.
    pub(super) destinations: Option<Vec<String>>,
    is_ipv4: bool,
    /// The transport protocol has been matched, which `nft` needs in order to name its fields.
    has_protocol: bool,
}

impl Rule {
    pub(super) fn look_up_verdict(self, map: &str, id: i32) -> Self {
        let lookup = Attributes::default()
            .text(1, map) // LOOKUP_SET
            .number(2, FIRST) // LOOKUP_SREG
            .number(3, libc::NFT_REG_VERDICT) // LOOKUP_DREG
            .number(4, id); // LOOKUP_SET_ID
        self.then("lookup", lookup)
    }

    /// A field's header, offset and length.
    fn place(&self, field: Field) -> (i32, i32, i32) {
        match (field, self.is_ipv4) {
            (Field::Source, true) => (NETWORK, 12, 4),
            (Field::Destination, true) => (NETWORK, 16, 4),
            (Field::Source, false) => (NETWORK, 8, 16),
            (Field::Destination, false) => (NETWORK, 24, 16),
            (Field::SourcePort, _) => (TRANSPORT, 0, 2),
            (Field::DestinationPort, _) => (TRANSPORT, 2, 2),
            (Field::Sequence, _) => (TRANSPORT, 4, 4),
        }
    }

    fn words(&self, field: Field) -> i32 {
        (self.place(field).2 + 3) / 4
    }

    fn tcp(self) -> Self {
        match self.has_protocol {
            true => self,
            false => self.if_protocol(libc::IPPROTO_TCP),
        }
    }

    fn ether_type(&self) -> [u8; 2] {
        let number = match self.is_ipv4 {
            true => libc::ETH_P_IP,
            false => libc::ETH_P_IPV6,
        };
        (number as u16).to_be_bytes()
    }

    fn if_ethernet(self) -> Self {
        self.load_meta(libc::NFT_META_IIFTYPE)
            .equals(&libc::ARPHRD_ETHER.to_ne_bytes())
    }

    fn load(mut self, fields: &[Field]) -> Self {
        if fields.iter().any(|field| self.place(*field).0 == TRANSPORT) {
            self = self.tcp();
        }
        let mut register = FIRST;
        for field in fields {
            let (header, offset, length) = self.place(*field);
            self = self.load_bytes(register, header, offset, length);
            register += self.words(*field);
        }
        self
    }

    fn load_ttl(self, length: i32) -> Self {
        let offset = if self.is_ipv4 { 8 } else { 7 };
        self.load_bytes(FIRST, NETWORK, offset, length)
    }

    fn load_bytes(self, register: i32, header: i32, offset: i32, length: i32) -> Self {
        self.then(
            "payload",
            payload(header, offset, length).number(1, register),
        ) // PAYLOAD_DREG
    }

    fn store_field(self, field: Field) -> Self {
        let (header, offset, length) = self.place(field);
        self.store(header, offset, length, header == NETWORK)
    }

    /// Writes the first register into the packet, and mends the checksums.
    fn store(self, header: i32, offset: i32, length: i32, is_in_pseudo_header: bool) -> Self {
        let (kind, checksum_offset) = match header {
            TRANSPORT => (libc::NFT_PAYLOAD_CSUM_INET, 16),
            _ if self.is_ipv4 => (libc::NFT_PAYLOAD_CSUM_INET, 10),
            _ => (libc::NFT_PAYLOAD_CSUM_NONE, 0),
        };
        let store = payload(header, offset, length)
            .number(5, FIRST) // PAYLOAD_SREG
            .number(6, kind) // PAYLOAD_CSUM_TYPE
            .number(7, checksum_offset) // PAYLOAD_CSUM_OFFSET
            .number(8, is_in_pseudo_header.into()); // PAYLOAD_CSUM_FLAGS
        self.then("payload", store)
    }

    fn load_meta(self, key: i32) -> Self {
        self.then(
            "meta",
            Attributes::default().number(1, FIRST).number(2, key),
        ) // META_DREG, META_KEY
    }

    fn load_ct(self, key: i32) -> Self {
        self.then("ct", Attributes::default().number(1, FIRST).number(2, key)) // CT_DREG, CT_KEY
    }

    fn load_socket(self, key: i32) -> Self {
        self.then(
            "socket",
            Attributes::default().number(1, key).number(2, FIRST),
        ) // SOCKET_KEY, SOCKET_DREG
    }

    fn compare_with_local(self, flags: i32, operator: i32) -> Self {
        let fib = Attributes::default()
            .number(1, FIRST) // FIB_DREG
            .number(2, 3) // FIB_RESULT: ADDRTYPE
            .number(3, flags); // FIB_FLAGS
        self.then("fib", fib)
            .compare(operator, &u32::from(libc::RTN_LOCAL).to_ne_bytes())
    }

    fn compare_interface(self, name: &str, operator: i32) -> Self {
        let mut padded = name.as_bytes().to_vec();
        padded.resize(libc::IFNAMSIZ, 0);
        self.load_meta(libc::NFT_META_IIFNAME)
            .compare(operator, &padded)
    }

    /// A comparison goes byte by byte.
    fn swap_to_big_endian(self, length: i32) -> Self {
        let byteorder = Attributes::default()
            .number(1, FIRST) // BYTEORDER_SREG
            .number(2, FIRST) // BYTEORDER_DREG
            .number(3, libc::NFT_BYTEORDER_HTON) // BYTEORDER_OP
            .number(4, length) // BYTEORDER_LEN
            .number(5, length); // BYTEORDER_SIZE
        self.then("byteorder", byteorder)
    }

    fn compare_bits(self, bits: u32, operator: i32) -> Self {
        self.mask(&bits.to_ne_bytes(), &[0; 4])
            .compare(operator, &[0; 4])
    }

    fn mask(self, and: &[u8], xor: &[u8]) -> Self {
        let bitwise = Attributes::default()
            .number(1, FIRST) // BITWISE_SREG
            .number(2, FIRST) // BITWISE_DREG
            .number(3, and.len() as i32) // BITWISE_LEN
            .nested(4, data(and)) // BITWISE_MASK
            .nested(5, data(xor)); // BITWISE_XOR
        self.then("bitwise", bitwise)
    }

    fn change_set(self, operation: i32, set: &str, key: &[Field]) -> Self {
        let dynset = Attributes::default()
            .text(1, set) // DYNSET_SET_NAME
            .number(3, operation) // DYNSET_OP
            .number(4, FIRST); // DYNSET_SREG_KEY
        self.load(key).then("dynset", dynset)
    }

    fn endpoint(self, endpoint: SocketAddr) -> Self {
        self.constant(FIRST, &ip::octets(endpoint.ip()))
            .constant(SECOND, &endpoint.port().to_be_bytes())
    }

    fn constant(self, register: i32, value: &[u8]) -> Self {
        self.immediate(register, data(value))
    }

    fn decide(self, code: i32, chain: Option<&str>) -> Self {
        self.immediate(libc::NFT_REG_VERDICT, verdict(code, chain))
    }

    fn immediate(self, register: i32, data: Attributes) -> Self {
        let immediate = Attributes::default()
            .number(1, register) // IMMEDIATE_DREG
            .nested(2, data); // IMMEDIATE_DATA
        self.then("immediate", immediate)
    }

    fn equals(self, value: &[u8]) -> Self {
        self.compare(NFT_CMP_EQ, value)
    }

    fn compare(self, operator: i32, value: &[u8]) -> Self {
        let comparison = Attributes::default()
            .number(1, FIRST) // CMP_SREG
            .number(2, operator) // CMP_OP
            .nested(3, data(value)); // CMP_DATA
        self.then("cmp", comparison)
    }

    fn then(mut self, name: &str, data: Attributes) -> Self {
        let expression = Attributes::default()
            .text(1, name) // EXPR_NAME
            .nested(2, data); // EXPR_DATA
        self.expressions = self.expressions.nested(1, expression); // LIST_ELEM
        self
    }
}

pub(super) fn data(value: &[u8]) -> Attributes {
    Attributes::default().bytes(1, value) // DATA_VALUE
}

pub(super) fn verdict(code: i32, chain: Option<&str>) -> Attributes {
    let code = Attributes::default().number(1, code); // VERDICT_CODE
    let verdict = chain
        .into_iter()
        .fold(code, |code, chain| code.text(2, chain)); // VERDICT_CHAIN
    Attributes::default().nested(2, verdict) // DATA_VERDICT
}

fn payload(header: i32, offset: i32, length: i32) -> Attributes {
    Attributes::default()
        .number(2, header) // PAYLOAD_BASE
        .number(3, offset) // PAYLOAD_OFFSET
        .number(4, length) // PAYLOAD_LEN
}
