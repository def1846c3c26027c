//! Asks whether one neighbour is there, for a gateway that ignores pings.

use std::net::IpAddr;
use std::time::Instant;

use pnet_packet::ethernet::EtherTypes;
use socket2::Socket;

use super::frame::{self, ADVERTISEMENT};
use super::quota::Quota;
use super::socket::{ARP_SENDER_IP, ICMPV6_TARGET, ICMPV6_TYPE};
use crate::net::error::ErrorContext;
use crate::net::filter::Filter;
use crate::net::{Mac, Result, ip, raw};

const MOST_A_SECOND: usize = 2;

/// It never waits: answers are collected at the next call.
#[derive(Debug)]
pub struct NeighbourProbe {
    socket: Socket,
    question: Vec<u8>,
    quota: Quota,
}

impl NeighbourProbe {
    /// It asks from `source`, since routers take a question from 0.0.0.0 for a clash of addresses.
    pub fn open(neighbour: IpAddr, source: IpAddr, link_index: u32, mac: Mac) -> Result<Self> {
        let (mut filter, octets) = (Filter::default(), ip::octets(neighbour));
        let ether_type = match neighbour {
            IpAddr::V4(_) => {
                filter.accept(&[(ARP_SENDER_IP, &octets)]);
                EtherTypes::Arp
            }
            IpAddr::V6(_) => {
                filter.accept(&[(ICMPV6_TYPE, &[ADVERTISEMENT]), (ICMPV6_TARGET, &octets)]);
                EtherTypes::Ipv6
            }
        };
        let socket = raw::open_on_link(link_index, ether_type.0, &mut filter);
        Ok(Self {
            socket: socket.doing(format_args!("open a socket to probe {neighbour}"))?,
            question: frame::question(neighbour, mac, source),
            quota: Quota::new(MOST_A_SECOND),
        })
    }

    pub fn send(&mut self) {
        if self.quota.take(Instant::now()) {
            let _ = self.socket.send(&self.question);
        }
    }

    /// Whether the neighbour has spoken since the last call.
    pub fn take_answers(&self) -> bool {
        raw::discard_queued(&self.socket) > 0
    }
}
