//! The standing check of the path to each node, this one included.
//!
//! A probe looks like a steered packet: it is untracked, it is for the VIP and its port, and its
//! source is not the sender's. The node's rules turn it into what looks like a reply from the VIP.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use pnet_packet::tcp::TcpFlags::{ACK, SYN};

use super::dial::Dial;
use super::host::{Host, INTERVAL, Reach, SILENT_AFTER};
use super::markers::{EARLY_PORT_OFFSET, EARLY_PROBE, PROBE, PROBE_PORTS, STEERED, TRIAL_PORT};
use super::rules::sets::{ANSWER_LIFE, CLOSED, LISTENING};
use super::table::RuleTable;
use crate::net::{self, Segment, SegmentSender};

/// How often a SYN precedes the probe. A stateful filter, as a hypervisor may have, sees only the
/// client's half of a steered connection, and then drops what follows the SYN.
const SYN_INTERVAL: Duration = Duration::from_secs(10);

pub struct Probed {
    pub host: Host,
    pub dial: Dial,
    /// Early probes come back, so the network carries steered packets. A rule on that host may be
    /// dropping only the other probes, which come from its own address.
    pub is_present: bool,
    /// The source port of its probes, by which its answers are known.
    port: u16,
}

impl Probed {
    /// Since when nothing has shown that its connections can still be reached.
    pub fn silent_since(&self) -> Option<Instant> {
        match self.host.reach() {
            Reach::Silent { since } if !self.is_present => Some(since),
            _ => None,
        }
    }
}

pub struct Probes {
    me: IpAddr,
    service: SocketAddr,
    pub nodes: BTreeMap<IpAddr, Probed>,
    ports: std::iter::Cycle<std::ops::RangeInclusive<u16>>,
    pub next_round: Instant,
    next_syn: Instant,
}

impl Probes {
    pub fn new(me: IpAddr, service: SocketAddr, now: Instant) -> Self {
        Self {
            me,
            service,
            nodes: BTreeMap::new(),
            ports: PROBE_PORTS.cycle(),
            next_round: now,
            next_syn: now,
        }
    }

    pub fn track(&mut self, addresses: &[IpAddr], now: Instant) {
        self.nodes.retain(|address, _| addresses.contains(address));
        for address in addresses {
            if !self.nodes.contains_key(address) {
                self.start_over(*address, now);
            }
        }
    }

    /// Forgets what is known of a node.
    pub fn start_over(&mut self, address: IpAddr, now: Instant) {
        let is_free = |port: &u16| self.nodes.values().all(|node| node.port != *port);
        let port = self
            .ports
            .find(is_free)
            .expect("there are more ports than nodes");
        self.nodes.insert(
            address,
            Probed {
                host: Host::default(),
                dial: Dial::default(),
                is_present: false,
                port,
            },
        );
        self.next_round = now;
    }

    pub fn lost(&self) -> BTreeSet<IpAddr> {
        let lost = self.nodes.iter().filter(|(_, node)| node.host.is_lost());
        lost.map(|(address, _)| *address).collect()
    }

    pub fn hurry(&mut self, now: Instant) {
        self.nodes.values_mut().for_each(|node| node.host.hurry());
        self.next_round = now;
    }

    /// Reads the answers to the last round. `port_of` gives the port of a node's apiserver.
    pub fn review(&mut self, table: &RuleTable, port_of: impl Fn(IpAddr) -> u16) -> io::Result<()> {
        let mut latest = BTreeMap::new();
        for (set, is_listening) in [(LISTENING, true), (CLOSED, false)] {
            for (key, at) in table.read(set, ANSWER_LIFE)? {
                let answer = latest.entry(key).or_insert((at, is_listening));
                *answer = (at, is_listening).max(*answer);
            }
        }
        let now = Instant::now();
        for (address, node) in &mut self.nodes {
            node.host
                .review(latest.get(&node.port.to_be_bytes()[..]).copied(), now);
            let early = latest.get(&(node.port + EARLY_PORT_OFFSET).to_be_bytes()[..]);
            node.is_present = early.is_some_and(|(at, _)| now < *at + SILENT_AFTER);
            match node.host.is_lost() {
                true => node.dial.advance((*address, port_of(*address)).into(), now),
                false => node.dial = Dial::default(),
            }
        }
        Ok(())
    }

    pub fn send(&mut self, sender: &SegmentSender, now: Instant) {
        let opens = now >= self.next_syn;
        if opens {
            self.next_syn = now + SYN_INTERVAL;
        }
        let reply_to = net::octets(self.me);
        for (address, node) in &mut self.nodes {
            let probe = Segment {
                source: (*address, node.port).into(),
                destination: self.service,
                next_hop: *address,
                flags: ACK,
                ttl: PROBE,
                payload: &reply_to,
            };
            if opens {
                send(
                    sender,
                    Segment {
                        flags: SYN,
                        payload: &[],
                        ..probe
                    },
                );
            }
            send(sender, probe);
            if node.host.is_lost() {
                let source = (*address, node.port + EARLY_PORT_OFFSET).into();
                send(
                    sender,
                    Segment {
                        source,
                        ttl: EARLY_PROBE,
                        ..probe
                    },
                );
            }
            node.host.on_probe(now);
        }
        let intervals = self.nodes.values().map(|node| node.host.interval());
        self.next_round = now + intervals.min().unwrap_or(INTERVAL);
    }

    /// Lets `node` see whether its firewall still drops `client`. Its rules end the SYN there.
    pub fn try_firewall(&self, sender: &SegmentSender, node: IpAddr, client: IpAddr) {
        send(
            sender,
            Segment {
                source: (client, TRIAL_PORT).into(),
                destination: self.service,
                next_hop: node,
                flags: SYN,
                ttl: STEERED,
                payload: &[],
            },
        );
    }
}

/// Every segment is repeated, so one that can't be sent is left at that.
pub fn send(sender: &SegmentSender, segment: Segment) {
    // A full socket has been replaced by now.
    if sender
        .send(segment)
        .is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    {
        let _ = sender.send(segment);
    }
}
