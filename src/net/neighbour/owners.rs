//! Asks who has an IPv4 address, and hears only the answers to that question.

use std::collections::BTreeSet;
use std::io::Read;
use std::net::{Ipv4Addr, Ipv6Addr};

use pnet_packet::ethernet::EtherTypes;
use socket2::Socket;

use super::frame;
use super::socket::{ARP_SENDER_IP, ARP_TARGET_IP, BUFFER_LENGTH};
use crate::net::error::ErrorContext;
use crate::net::filter::Filter;
use crate::net::{Mac, Result, raw};

const MOST_ANSWERS: usize = 256;

/// It asks from 0.0.0.0, as in RFC 5227, and never waits.
#[derive(Debug)]
pub struct OwnerProbe {
    socket: Socket,
    question: Vec<u8>,
}

impl OwnerProbe {
    pub fn open(ip: Ipv4Addr, link_index: u32, mac: Mac) -> Result<Self> {
        let (mut filter, octets) = (Filter::default(), ip.octets());
        // Some hosts defend an address with an announcement, in place of a reply.
        for target in [[0; 4], octets] {
            filter.accept(&[(ARP_SENDER_IP, &octets), (ARP_TARGET_IP, &target)]);
        }
        let socket = raw::open_on_link(link_index, EtherTypes::Arp.0, &mut filter);
        Ok(Self {
            socket: socket.doing(format_args!("open a socket to probe {ip}"))?,
            question: frame::probe(ip.into(), mac, Ipv6Addr::UNSPECIFIED),
        })
    }

    pub fn send(&self) {
        let _ = self.socket.send(&self.question);
    }

    /// Who has answered since the last call.
    pub fn take_answers(&self) -> BTreeSet<Mac> {
        let next = || {
            let mut buffer = [0; BUFFER_LENGTH];
            let length = raw::read_now(|| (&self.socket).read(&mut buffer))?;
            Some(frame::decode(&buffer[..length]))
        };
        let claims = std::iter::from_fn(next).take(MOST_ANSWERS).flatten();
        claims.map(|claim| claim.mac).collect()
    }
}
