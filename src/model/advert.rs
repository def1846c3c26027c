//! What a VRRP advertisement says, apart from how it is sent.

use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Advert {
    /// 2 or 3.
    pub version: u8,
    pub router_id: u8,
    pub priority: u8,
    /// Sent as whole seconds in version 2, and as hundredths in version 3.
    pub interval: Duration,
    /// Only the first 255 of the packet's own family are sent. There may be none.
    pub addresses: Vec<IpAddr>,
    /// Version 3 has none.
    pub auth: Auth,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Auth {
    #[default]
    None,
    Password([u8; Self::PASSWORD_LENGTH]),
    /// Another type, by its number.
    Other(u8),
}

impl Auth {
    pub const PASSWORD_LENGTH: usize = 8;

    /// Cuts or pads the text to 8 bytes, as keepalived does.
    pub fn password(text: &str) -> Self {
        let byte = |index| text.as_bytes().get(index).copied().unwrap_or(0);
        Self::Password(std::array::from_fn(byte))
    }
}

impl fmt::Debug for Auth {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::None => formatter.write_str("None"),
            Self::Password(_) => formatter.write_str("Password"),
            Self::Other(kind) => write!(formatter, "Other({kind})"),
        }
    }
}

/// Why a packet of protocol 112 is no advertisement.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Malformed {
    #[error("its length does not fit its address count; is the sender really a VRRP router?")]
    Length,
    #[error("it is neither VRRP version 3, nor version 2 over IPv4; reconfigure the sender")]
    Version,
    #[error("its type is not advertisement; is the sender really a VRRP router?")]
    Type,
    #[error("its checksum is wrong; look for NAT or a faulty link between the nodes")]
    Checksum,
    #[error("it is multicast with a TTL under 255, so it was routed; put the nodes on one link")]
    Ttl,
    #[error("its interval is zero; reconfigure the sender")]
    Interval,
}

impl Malformed {
    pub const ALL: [Self; 6] = [
        Self::Length,
        Self::Version,
        Self::Type,
        Self::Checksum,
        Self::Ttl,
        Self::Interval,
    ];

    /// The `reason` in metrics.
    pub fn label(self) -> &'static str {
        match self {
            Self::Length => "length",
            Self::Version => "unknown_version",
            Self::Type => "type",
            Self::Checksum => "checksum",
            Self::Ttl => "ttl",
            Self::Interval => "zero_interval",
        }
    }
}
