//! Listens on the VIP's link, and tests whether protocol 112 gets through.

use std::collections::VecDeque;
use std::io::Read;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use pnet_packet::ip::IpNextHeaderProtocols::Vrrp;
use rustix::io::Errno;
use socket2::{Domain, Socket, Type};
use tokio::time::{Instant, interval, sleep};

use crate::bootstrap::preflight::facts::{Capture, VrrpProbe};
use crate::config::Config;
use crate::net::{self, Link, NeighbourProbe, NeighbourSocket, Sighting, VrrpSocket};

/// Long enough to hear a router with keepalived's default interval of a second.
const LISTENING: Duration = Duration::from_millis(1200);
/// The most that is added for a holder that has not been heard yet.
const LONGEST_WAIT_FOR_HOLDER: Duration = Duration::from_secs(10);
const ASK_EVERY: Duration = Duration::from_millis(200);
/// The most senders and holders that are remembered.
const MOST_HEARD: usize = 256;
/// Outlasts the listening of a preflight on the other host, during which its kernel won't answer.
const VRRP_PROBE_TIME: Duration = Duration::from_secs(4);

pub async fn listen(config: &Config, link: &Link, source: IpAddr) -> net::Result<Capture> {
    let nodes = config.nodes.iter().map(|node| node.address.0);
    let others: Vec<IpAddr> = nodes.filter(|ip| *ip != source).collect();
    let vrrp = VrrpSocket::open(link, source)?;
    let neighbours = NeighbourSocket::open(link, &config.vip_addresses(), &others)?;
    let mut plain = plain_questions(config, link, source)?;

    let for_holder = LISTENING + (config.vrrp.advert_interval.0 * 3).min(LONGEST_WAIT_FOR_HOLDER);
    let started = Instant::now();
    let mut questions = interval(ASK_EVERY);
    let mut capture = Capture::default();
    loop {
        tokio::select! {
            _ = questions.tick() => {
                let mut holders = capture.holders.iter().filter_map(|holder| holder.node);
                let all_spoke = holders.all(|node| capture.has_advert_from(node));
                if started.elapsed() >= if all_spoke { LISTENING } else { for_holder } {
                    return Ok(capture);
                }
                neighbours.probe()?;
                if let Some(mut question) = plain.pop_front() {
                    question.send();
                    plain.push_back(question);
                }
            }
            (sender, advert) = vrrp.recv() => {
                if let Ok(advert) = advert && capture.adverts.len() < MOST_HEARD {
                    capture.adverts.insert((sender, advert.router_id), advert);
                }
            }
            sighting = neighbours.recv() => note(&mut capture.holders, sighting),
        }
    }
}

/// ARP questions as a client asks them, which a proxy answers even if it ignores probes.
fn plain_questions(
    config: &Config,
    link: &Link,
    source: IpAddr,
) -> net::Result<VecDeque<NeighbourProbe>> {
    let Some(mac) = link.mac.filter(|_| source.is_ipv4()) else {
        return Ok(VecDeque::new());
    };
    let vips = config.vip_addresses().into_iter().filter(IpAddr::is_ipv4);
    vips.map(|vip| NeighbourProbe::open(vip, source, link.index, mac))
        .collect()
}

fn note(holders: &mut Vec<Sighting>, sighting: Sighting) {
    let is_same = |it: &Sighting| (it.vip, it.mac) == (sighting.vip, sighting.mac);
    match holders.iter().position(is_same) {
        Some(index) => holders[index].node = holders[index].node.or(sighting.node),
        None if holders.len() < MOST_HEARD => holders.push(sighting),
        None => {}
    }
}

/// Sends packets of protocol 112 that are no advertisements. A host without a VRRP router answers
/// "protocol unreachable", but only if its firewall let the packet in.
pub async fn vrrp_probe(source: IpAddr, target: IpAddr) -> Option<VrrpProbe> {
    let target = SocketAddr::new(target, 0);
    let protocol = i32::from(Vrrp.0).into();
    let socket = Socket::new(Domain::for_address(target), Type::RAW, Some(protocol)).ok()?;
    socket.set_nonblocking(true).ok()?;
    socket.bind(&SocketAddr::new(source, 0).into()).ok()?;
    socket.connect(&target.into()).ok()?;

    let started = Instant::now();
    while started.elapsed() < VRRP_PROBE_TIME {
        let sent = socket.send(&[0; 8]);
        sleep(ASK_EVERY).await;
        let outcome = sent.and_then(|_| (&socket).read(&mut [0; 64]));
        match outcome.map_err(|error| Errno::from_io_error(&error)) {
            // A packet from it, such as its own probe, shows as much.
            Ok(_) | Err(Some(Errno::NOPROTOOPT | Errno::PROTO)) => return Some(VrrpProbe::Arrived),
            Err(Some(Errno::PERM)) => return Some(VrrpProbe::BlockedHere),
            Err(_) => {}
        }
    }
    Some(VrrpProbe::Lost)
}
