//! Announces VIPs, and watches the link for others who speak for them.

use std::collections::{HashMap, HashSet};
use std::io::{self, Read};
use std::net::{IpAddr, Ipv6Addr};
use std::sync::Mutex;
use std::time::Instant;

use pnet_packet::ethernet::EtherTypes;
use pnet_packet::ip::IpNextHeaderProtocols::Icmpv6;
use socket2::Socket;
use tokio::io::unix::AsyncFd;

use super::frame::{self, ADVERTISEMENT, Claim, Form, SOLICITATION};
use super::quota::Quota;
use crate::net::error::ErrorContext;
use crate::net::filter::{Filter, INTERFACE, PACKET_TYPE};
use crate::net::{Link, Mac, Netlink, Result, raw};
use crate::sync::lock;
use crate::sys;

/// How many hardware addresses of nodes are remembered. Past this they are asked for afresh.
const MOST_NODE_MACS: usize = 1024;
pub(super) const BUFFER_LENGTH: usize = 256;
/// ARP questions a second. With three announcements of each VIP and two questions for the gateway,
/// that makes ten frames for one IPv4 VIP and for two.
const QUESTIONS_WITH_ONE_VIP: usize = 5;
const QUESTIONS_WITH_MORE: usize = 2;

// Offsets in an Ethernet frame.
pub(super) const ARP_SENDER_IP: i32 = 28;
pub(super) const ARP_TARGET_IP: i32 = 38;
const IPV6_NEXT_HEADER: i32 = 20;
const IPV6_SOURCE: i32 = 22;
pub(super) const ICMPV6_TYPE: i32 = 54;
pub(super) const ICMPV6_TARGET: i32 = 62;

/// Another host spoke for a VIP.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Sighting {
    pub vip: IpAddr,
    pub mac: Mac,
    /// It told the whole link, rather than asking or answering a question.
    pub is_announcement: bool,
    /// The node that has `mac`. `None` is a stranger, or a node that the next
    /// [`NeighbourSocket::probe`] will identify.
    pub node: Option<IpAddr>,
    /// What it gave as its own address, in an introduction.
    pub introduces: Option<IpAddr>,
}

/// Works below the IP firewall. On a link without Ethernet addresses it does nothing.
#[derive(Debug)]
pub struct NeighbourSocket {
    link: Link,
    vips: Vec<IpAddr>,
    nodes: Vec<IpAddr>,
    /// The source of IPv6 questions.
    asker: Ipv6Addr,
    /// Linux answers ARP for a VIP on all of its interfaces, and a second one may share the link.
    own_macs: HashSet<Mac>,
    arp: Option<AsyncFd<Socket>>,
    discovery: Option<AsyncFd<Socket>>,
    macs: Mutex<MacCache>,
    turns: Mutex<Turns>,
}

/// What is sent in turn, to keep the rate down.
#[derive(Debug)]
struct Turns {
    form: Form,
    probes: usize,
    /// The nodes whose hardware addresses are yet to be asked for.
    unasked: Vec<IpAddr>,
    quota: Quota,
}

#[derive(Debug, Default)]
struct MacCache {
    nodes: HashMap<Mac, IpAddr>,
    /// No unknown address has been sighted since the nodes were last asked for theirs.
    is_current: bool,
}

impl NeighbourSocket {
    /// `nodes` are the other nodes' addresses, by which sightings name them. Open it again when
    /// the link's index or hardware address changes.
    pub fn open(link: &Link, vips: &[IpAddr], nodes: &[IpAddr]) -> Result<Self> {
        let netlink = Netlink::open()?;
        let open = |wanted: fn(&IpAddr) -> bool, ether_type: u16, mut filter: Filter| {
            let is_needed = link.mac.is_some() && vips.iter().chain(nodes).any(wanted);
            let socket = is_needed
                .then(|| sys::register(raw::open_on_link(link.index, ether_type, &mut filter)?));
            (socket.transpose()).doing(format_args!("open a packet socket on {}", link.name))
        };
        let (arp, discovery) = filters(link, vips, nodes);
        let own_macs = netlink.links()?.into_iter().filter_map(|link| link.mac);
        Ok(Self {
            link: link.clone(),
            vips: vips.to_vec(),
            nodes: nodes.to_vec(),
            asker: asker(&netlink, link, vips)?,
            own_macs: own_macs.collect(),
            arp: open(IpAddr::is_ipv4, EtherTypes::Arp.0, arp)?,
            discovery: open(IpAddr::is_ipv6, EtherTypes::Ipv6.0, discovery)?,
            macs: Mutex::default(),
            turns: Mutex::new(Turns {
                form: Form::default(),
                probes: 0,
                unasked: Vec::new(),
                quota: Quota::new(match vips.iter().filter(|vip| vip.is_ipv4()).count() {
                    0 | 1 => QUESTIONS_WITH_ONE_VIP,
                    _ => QUESTIONS_WITH_MORE,
                }),
            }),
        })
    }

    /// Points every cache on the link at this host, for each VIP.
    pub fn announce(&self) -> Result<()> {
        // A neighbour that sees the router flag go drops its routes through that address, so
        // this must agree with the kernel's own answers.
        let is_router = self.vips.iter().any(IpAddr::is_ipv6) && self.forwards_ipv6();
        let next = |form: Form| match form {
            Form::Request => Form::Reply,
            Form::Reply => Form::Request,
        };
        let mut turns = lock(&self.turns);
        let form = turns.form;
        turns.form = next(form);
        let sent = self.send(&self.vips, |vip, mac| {
            frame::announcement(vip, mac, form, is_router)
        });
        sent.doing(format_args!("announce the VIP on {}", self.link.name))
    }

    /// Asks who else has the VIPs, of which IPv4's take turns. Answers come as sightings, and
    /// change no one's cache. A question that would exceed the rate is left out.
    pub fn probe(&self) -> Result<()> {
        let (now, mut turns) = (Instant::now(), lock(&self.turns));
        let Turns {
            probes,
            unasked,
            quota,
            ..
        } = &mut *turns;
        if unasked.is_empty() && !std::mem::replace(&mut lock(&self.macs).is_current, true) {
            unasked.clone_from(&self.nodes);
        }
        let (v4, v6): (Vec<IpAddr>, Vec<IpAddr>) = self.vips.iter().partition(|vip| vip.is_ipv4());
        *probes += 1;
        let vip = v4
            .get(*probes % v4.len().max(1))
            .filter(|_| quota.take(now));
        // Nodes first, so that a rival is known by the time that it answers for the VIP.
        let nodes = unasked.extract_if(.., |node| node.is_ipv6() || quota.take(now));
        let targets: Vec<IpAddr> = nodes.chain(vip.copied()).chain(v6).collect();
        let sent = self.send(&targets, |ip, mac| frame::probe(ip, mac, self.asker));
        sent.doing(format_args!("ask who has the VIP on {}", self.link.name))
    }

    /// Tells whoever else has the VIP that this host is at `own`. It counts as a question.
    pub fn introduce(&self, own: IpAddr) -> Result<()> {
        let mut vips = self.vips.iter().copied();
        let vip = vips.find(|vip| vip.is_ipv4() == own.is_ipv4());
        let vip = vip.filter(|vip| vip.is_ipv6() || lock(&self.turns).quota.take(Instant::now()));
        let is_router = own.is_ipv6() && self.forwards_ipv6();
        let sent = self.send(vip.as_slice(), |vip, mac| {
            frame::introduction(vip, mac, own, is_router)
        });
        sent.doing(format_args!("introduce this node on {}", self.link.name))
    }

    pub async fn recv(&self) -> Sighting {
        loop {
            let claim = tokio::select! {
                claim = next_claim(&self.arp) => claim,
                claim = next_claim(&self.discovery) => claim,
            };
            if let Some(sighting) = claim.and_then(|claim| self.consider(claim)) {
                return sighting;
            }
        }
    }

    fn consider(&self, claim: Claim) -> Option<Sighting> {
        if self.own_macs.contains(&claim.mac) {
            return None;
        }
        if !self.vips.contains(&claim.ip) {
            self.learn(claim);
            return None;
        }
        if !lock(&self.macs).nodes.contains_key(&claim.mac) {
            self.learn_from_other_family(claim.ip);
        }
        let mut macs = lock(&self.macs);
        let node = macs.nodes.get(&claim.mac).copied();
        macs.is_current &= node.is_some();
        Some(Sighting {
            vip: claim.ip,
            mac: claim.mac,
            is_announcement: claim.is_announcement,
            node,
            introduces: claim.introduces,
        })
    }

    fn learn(&self, claim: Claim) {
        if self.nodes.contains(&claim.ip) {
            let nodes = &mut lock(&self.macs).nodes;
            if nodes.len() >= MOST_NODE_MACS {
                nodes.clear();
            }
            nodes.insert(claim.mac, claim.ip);
        }
    }

    /// Where nodes and VIP differ in family, their answers wait on different sockets, and the
    /// VIP's may be read first.
    fn learn_from_other_family(&self, vip: IpAddr) {
        let Some(other) = self.socket_for(!vip.is_ipv4()) else {
            return;
        };
        for _ in &self.nodes {
            let mut buffer = [0; BUFFER_LENGTH];
            let peeked = rustix::net::recv(other, &mut buffer, rustix::net::RecvFlags::PEEK);
            let claim = (peeked.ok()).and_then(|(length, _)| frame::decode(&buffer[..length]));
            match claim {
                Some(claim) if !self.vips.contains(&claim.ip) => self.learn(claim),
                _ => return,
            }
            read_claim(other.get_ref());
        }
    }

    /// Tries every frame, and returns the first failure.
    fn send(&self, ips: &[IpAddr], frame: impl Fn(IpAddr, Mac) -> Vec<u8>) -> io::Result<()> {
        let mut outcome = Ok(());
        for ip in ips {
            let (Some(socket), Some(mac)) = (self.socket_for(ip.is_ipv4()), self.link.mac) else {
                continue;
            };
            // A link that went down leaves an error behind, which would fail the next send.
            let _ = socket.get_ref().take_error();
            outcome = outcome.and(socket.get_ref().send(&frame(*ip, mac)).map(drop));
        }
        outcome
    }

    fn socket_for(&self, is_ipv4: bool) -> Option<&AsyncFd<Socket>> {
        if is_ipv4 { &self.arp } else { &self.discovery }.as_ref()
    }

    fn forwards_ipv6(&self) -> bool {
        let path = format!("/proc/sys/net/ipv6/conf/{}/forwarding", self.link.name);
        std::fs::read_to_string(path).is_ok_and(|value| value.trim() != "0")
    }
}

async fn next_claim(socket: &Option<AsyncFd<Socket>>) -> Option<Claim> {
    match socket {
        Some(socket) => raw::next(socket, || read_claim(socket.get_ref())).await,
        None => std::future::pending().await,
    }
}

/// The outer `None` is an empty queue, and the inner a frame that claims nothing.
fn read_claim(mut socket: &Socket) -> Option<Option<Claim>> {
    let mut buffer = [0; BUFFER_LENGTH];
    let length = raw::read_now(|| socket.read(&mut buffer))?;
    Some(frame::decode(&buffer[..length]))
}

/// For ARP and for IPv6: whatever speaks for a VIP, and the nodes' answers.
fn filters(link: &Link, vips: &[IpAddr], nodes: &[IpAddr]) -> (Filter, Filter) {
    let (mut arp, mut discovery) = (Filter::default(), Filter::default());
    // The socket also sees frames of VLANs on top of the link, and of VLANs that we are not in.
    let here = (INTERFACE, &link.index.to_be_bytes()[..]);
    for filter in [&mut arp, &mut discovery] {
        filter.reject(&[(PACKET_TYPE, &[libc::PACKET_OTHERHOST])]);
    }
    let icmp = (IPV6_NEXT_HEADER, &[Icmpv6.0][..]);
    let question = (ICMPV6_TYPE, &[SOLICITATION][..]);
    let answer = (ICMPV6_TYPE, &[ADVERTISEMENT][..]);
    for ip in vips.iter().chain(nodes) {
        match (ip, vips.contains(ip)) {
            (IpAddr::V4(vip), true) => arp.accept(&[(ARP_SENDER_IP, &vip.octets()), here]),
            (IpAddr::V4(node), false) => {
                let to_a_probe = (ARP_TARGET_IP, &[0; 4][..]);
                arp.accept(&[(ARP_SENDER_IP, &node.octets()), to_a_probe, here])
            }
            (IpAddr::V6(vip), true) => discovery
                .accept(&[icmp, question, (IPV6_SOURCE, &vip.octets()), here])
                .accept(&[icmp, answer, (ICMPV6_TARGET, &vip.octets()), here]),
            (IpAddr::V6(node), false) => {
                discovery.accept(&[icmp, answer, (ICMPV6_TARGET, &node.octets()), here])
            }
        };
    }
    (arp, discovery)
}

/// The link's link-local address, or else any other, or else the one that its MAC implies.
fn asker(netlink: &Netlink, link: &Link, vips: &[IpAddr]) -> Result<Ipv6Addr> {
    let addresses = netlink.addresses_on(link)?.into_iter();
    let own = addresses.filter_map(|address| match address.ip {
        IpAddr::V6(ip) if !vips.contains(&address.ip) => Some(ip),
        _ => None,
    });
    let [a, b, c, d, e, f] = link.mac.unwrap_or_default();
    let implied =
        0xfe80 << 112 | u128::from(u64::from_be_bytes([a ^ 2, b, c, 0xff, 0xfe, d, e, f]));
    let best = own.max_by_key(Ipv6Addr::is_unicast_link_local);
    Ok(best.unwrap_or(Ipv6Addr::from_bits(implied)))
}
