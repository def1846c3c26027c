//! Writes the attributes of netfilter's netlink messages, whose numbers are big-endian.

use rtnetlink::packet_core::NLA_F_NESTED;

#[derive(Debug, Clone, Default)]
pub struct Attributes(pub Vec<u8>);

impl Attributes {
    pub fn bytes(mut self, kind: u16, value: &[u8]) -> Self {
        let length = u16::try_from(4 + value.len()).expect("long lists are sent in pieces");
        self.0.extend(length.to_ne_bytes());
        self.0.extend(kind.to_ne_bytes());
        self.0.extend(value);
        self.0.resize(self.0.len().next_multiple_of(4), 0);
        self
    }

    pub fn number(self, kind: u16, number: i32) -> Self {
        self.bytes(kind, &number.to_be_bytes())
    }

    pub fn text(self, kind: u16, text: &str) -> Self {
        self.bytes(kind, &[text.as_bytes(), &[0]].concat())
    }

    pub fn nested(self, kind: u16, inner: Self) -> Self {
        self.bytes(kind | NLA_F_NESTED, &inner.0)
    }

    /// A whole request to one of netfilter's subsystems, about one address family.
    pub fn request(&self, subsystem: i32, kind: i32, flags: u16, family: i32) -> Vec<u8> {
        let body = [&[family as u8, 0, 0, 0], &self.0[..]].concat();
        super::netlink::request((subsystem << 8 | kind) as u16, flags, &body)
    }
}

/// The attributes of a reply, which follow a header of four bytes.
pub fn of_reply(body: &[u8]) -> Option<&[u8]> {
    body.get(4..)
}
