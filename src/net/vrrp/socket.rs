//! Sends and receives advertisements.

use std::io::{self, Read};
use std::net::IpAddr;

use pnet_packet::ip::IpNextHeaderProtocols::Vrrp;
use socket2::{InterfaceIndexOrAddress, Socket};
use tokio::io::unix::AsyncFd;

use super::packet::{decode_ipv4, envelope, multicast_group};
use crate::model::{Advert, Malformed};
use crate::net::error::ErrorContext;
use crate::net::filter::{Filter, INTERFACE, IP_HEADER};
use crate::net::raw::{self, Egress, Sender};
use crate::net::{Link, Result, ip};
use crate::sys;

/// Longer than any advertisement (255 IPv6 addresses take 4,088 bytes), so that a packet cut to
/// this length is still refused as too long.
const BUFFER_LENGTH: usize = 4096;

/// A packet's sender, and what it said.
pub type Received = (IpAddr, std::result::Result<Advert, Malformed>);

/// Hears unicast and multicast alike, so a cluster can change between them one node at a time.
/// Every socket gets its own copy of a packet, so it can listen beside a running router.
#[derive(Debug)]
pub struct VrrpSocket {
    source: IpAddr,
    receiver: AsyncFd<Socket>,
    unicast: Sender,
    multicast: Sender,
}

impl VrrpSocket {
    /// `source` is this node's address. It may be on another interface than `link`: unicast
    /// follows the routing table.
    ///
    /// IPv6 multicast is sent from it too, where RFC 9568 has the link-local address. keepalived
    /// accepts either, and this way our peers can tell which node spoke.
    pub fn open(link: &Link, source: IpAddr) -> Result<Self> {
        let domain = raw::domain_of(source);
        let open = || {
            Ok(Self {
                source,
                receiver: sys::register(listen(link, source)?)?,
                unicast: Sender::open(domain, Egress::RoutedFrom(source, link.clone()))?,
                multicast: Sender::open(domain, Egress::Through(link.clone()))?,
            })
        };
        open().doing(format_args!("open a VRRP socket on {}", link.name))
    }

    /// Sends to one node, or to the [`multicast_group`].
    pub fn send(&self, advert: &Advert, to: IpAddr) -> Result<()> {
        let sender = match to.is_multicast() {
            true => &self.multicast,
            false => &self.unicast,
        };
        let message = advert.encode(self.source, to);
        let send = || sender.send(envelope(self.source, to), &message);
        let sent = match send() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => send(),
            sent => sent,
        };
        let firewall = "let IP protocol 112 (VRRP) out through this node's firewall";
        sent.doing(format_args!("send an advertisement to {to}"))
            .map_err(|error| error.advising(&[libc::EPERM], firewall))
    }

    pub fn send_multicast(&self, advert: &Advert) -> Result<()> {
        self.send(advert, multicast_group(self.source))
    }

    pub async fn recv(&self) -> Received {
        raw::next(&self.receiver, || self.try_recv()).await
    }

    /// Asks the kernel, so it also finds what arrived while the runtime was not looking.
    pub fn try_recv(&self) -> Option<Received> {
        let mut socket = self.receiver.get_ref();
        let mut buffer = [0; BUFFER_LENGTH];
        if self.source.is_ipv4() {
            let length = raw::read_now(|| socket.read(&mut buffer))?;
            return Some(decode_ipv4(&buffer[..length]));
        }
        let (length, header) = raw::read_now(|| sys::receive_ipv6(socket, &mut buffer))?;
        let (source, destination) = (header.source.into(), header.destination.into());
        let advert = Advert::decode(&buffer[..length], source, destination, header.hop_limit);
        Some((source, advert))
    }
}

fn listen(link: &Link, own: IpAddr) -> io::Result<Socket> {
    let socket = raw::open(raw::domain_of(own), Vrrp.0.into())?;
    let (source_at, destination_at) = if own.is_ipv4() { (12, 16) } else { (8, 24) };
    Filter::default()
        .reject(&[(IP_HEADER + source_at, &ip::octets(own))])
        .accept(&[(INTERFACE, &link.index.to_be_bytes())])
        .accept(&[(IP_HEADER + destination_at, &ip::octets(own))])
        .attach(&socket)?;
    match multicast_group(own) {
        IpAddr::V4(group) => {
            socket.join_multicast_v4_n(&group, &InterfaceIndexOrAddress::Index(link.index))?;
        }
        IpAddr::V6(group) => {
            sys::report_ipv6_headers(&socket)?;
            socket.join_multicast_v6(&group, link.index)?;
        }
    }
    // A raw socket receives from the moment that it exists, before it has its filter.
    raw::discard_queued(&socket);
    Ok(socket)
}
