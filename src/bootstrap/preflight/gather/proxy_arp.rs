//! Tells a host that has the VIP from a router that only answers ARP for it.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::bootstrap::preflight::facts::{Capture, Proxy};
use crate::net::{self, Link, OwnerProbe, Ping, Sighting};

const ROUNDS: u32 = 4;
/// In all, it outlasts the 0.8 s by which Linux may delay a proxy's answer.
const ROUND: Duration = Duration::from_millis(300);

/// A host that has an address answers a probe from 0.0.0.0 for it, and for no other host's. A proxy
/// either ignores such probes, as Linux does, or answers even one for our own address.
pub async fn set_apart(
    mut capture: Capture,
    link: &Link,
    source: IpAddr,
    port: u16,
) -> net::Result<Capture> {
    let Some(mac) = link.mac else {
        return Ok(capture);
    };
    let is_doubtful = |it: &&Sighting| !it.node.is_some_and(|node| capture.has_advert_from(node));
    let doubtful = capture.holders.iter().filter(is_doubtful);
    let vips: BTreeSet<Ipv4Addr> = doubtful.filter_map(|it| ipv4(it.vip)).collect();
    let open = |ip| OwnerProbe::open(ip, link.index, mac);
    // One VIP at a time keeps under the rate that ARP inspection allows.
    for vip in vips {
        let (for_vip, for_us) = (open(vip)?, ipv4(source).map(open).transpose()?);
        let ping = Ping::open(vip.into(), link.index)?;
        let ask = async {
            for _ in 0..ROUNDS {
                for_vip.send();
                for_us.iter().for_each(OwnerProbe::send);
                ping.send();
                sleep(ROUND).await;
            }
        };
        let ((), takes_tcp) = tokio::join!(ask, answers_tcp(vip, port));
        let is_vip_alive = takes_tcp || ping.take_replies();
        let impostors = for_us.map(|it| it.take_answers()).unwrap_or_default();
        let owners = &for_vip.take_answers() - &impostors;
        let is_proxy = |it: &mut Sighting| it.vip == vip && !owners.contains(&it.mac);
        let proxies = capture.holders.extract_if(.., is_proxy).map(|it| Proxy {
            vip: it.vip,
            mac: it.mac,
            is_vip_alive,
        });
        capture.proxies.extend(proxies);
    }
    Ok(capture)
}

async fn answers_tcp(vip: Ipv4Addr, port: u16) -> bool {
    match timeout(ROUND * ROUNDS, TcpStream::connect((vip, port))).await {
        Ok(Ok(_)) => true,
        Ok(Err(error)) => error.kind() == ErrorKind::ConnectionRefused,
        Err(_) => false,
    }
}

fn ipv4(ip: IpAddr) -> Option<Ipv4Addr> {
    match ip {
        IpAddr::V4(ip) => Some(ip),
        IpAddr::V6(_) => None,
    }
}
