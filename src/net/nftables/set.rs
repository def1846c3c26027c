//! The declaration of a set.

use std::time::Duration;

use crate::net::attributes::Attributes;

/// One part of a set's key. Each part of a longer key is padded to four bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Key {
    Ipv4,
    Ipv6,
    Port,
    /// It can only be a whole key.
    TcpSequence,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Filler {
    /// Elements are added by commits, and stay.
    Commits,
    /// Rules or commits add elements, and each expires after this long. The kernel allows 65,535.
    /// Stating a size would make it allocate, and walk every second, a table for that many.
    Rules(Duration),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Set {
    pub name: String,
    pub key: Vec<Key>,
    pub filler: Filler,
}

/// What `nft` stores for `typeof tcp sequence`, since that field has no type to name.
const TYPEOF_TCP_SEQUENCE: [(u8, u32); 3] = [(0, 7), (0, 8), (1, 3)];
pub(super) const INTEGER: i32 = 4;

impl Key {
    /// nft's number for the type, and its length.
    fn layout(self) -> (i32, i32) {
        match self {
            Self::Ipv4 => (7, 4),
            Self::Ipv6 => (8, 16),
            Self::Port => (13, 2),
            Self::TcpSequence => (INTEGER, 4),
        }
    }
}

impl Set {
    pub(super) fn attributes(&self) -> Attributes {
        let (kind, length) = match self.key[..] {
            [only] => only.layout(),
            _ => self.key.iter().fold((0, 0), |(kind, length), part| {
                (kind << 6 | part.layout().0, length + part.layout().1.max(4))
            }),
        };
        let mut set = Attributes::default()
            .text(2, &self.name) // SET_NAME
            .number(4, kind) // SET_KEY_TYPE
            .number(5, length); // SET_KEY_LEN
        if let Filler::Rules(timeout) = self.filler {
            set = set
                .number(3, libc::NFT_SET_TIMEOUT | libc::NFT_SET_EVAL) // SET_FLAGS
                .bytes(11, &(timeout.as_millis() as u64).to_be_bytes()); // SET_TIMEOUT
        }
        if self.key == [Key::TcpSequence] {
            let [payload, tcp, sequence] =
                TYPEOF_TCP_SEQUENCE.map(|(kind, value)| note(kind, &value.to_ne_bytes()));
            let expression = [payload, note(1, &[tcp, sequence].concat())].concat();
            let big_endian = note(0, &2_u32.to_ne_bytes());
            set = set.bytes(13, &[big_endian, note(3, &expression)].concat()); // SET_USERDATA
        }
        set
    }
}

/// One item of a set's user data, which only `nft` reads.
pub(super) fn note(kind: u8, value: &[u8]) -> Vec<u8> {
    [&[kind, value.len() as u8], value].concat()
}
