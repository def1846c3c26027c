//! A client, from the accept to the close.

use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustix::net::{SendFlags, send};
use socket2::Socket;

use super::counters::Counters;
use super::ending::Ending;
use super::settings::Settings;
use super::side::Side;
use crate::config::{ProxyProtocol, Service};
use crate::datapath::access_log::{self, Served};
use crate::model::{ClientConnection, WITNESS_PORTS};
use crate::net::proxy_protocol;
use crate::pool::{Client, Journal};

/// The most probes that are exempt from the limits at once. Any more count as regular clients.
const MAX_WITNESSES: usize = 1024;

pub(super) struct ClientSocket {
    pub side: Side,
    pub kind: Client,
    pub arrived: Instant,
    pub address: SocketAddr,
    /// This host has no descriptor or local port for it.
    pub lacks_resources: bool,
    /// How many connections have given way to it.
    pub displaced: u8,
    /// The VIP and port that it dialled, if it is in the journal.
    service: Option<SocketAddr>,
}

/// An IPv4 client of the dual-stack listener counts as its IPv4 address.
fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

/// Makes the socket's close a reset.
pub(super) fn reset_on_close(socket: &Socket) {
    // If this fails the close is orderly, which still ends the connection.
    socket.set_linger(Some(Duration::ZERO)).ok();
}

/// As [`reset_on_close`], where the VIP may have left this host already, as after a freeze.
pub(super) fn reset_from_vip(socket: &Socket) {
    // Only now, since some network plugins reroute the packets of any transparent socket.
    socket.set_ip_transparent_v4(true).ok();
    reset_on_close(socket);
}

impl ClientSocket {
    pub fn accept(
        socket: Socket,
        address: SocketAddr,
        settings: &Settings,
        counters: &Counters,
        journal: &Journal,
        now: Instant,
    ) -> Self {
        let address = canonical(address);
        let is_witness = settings.service == Service::Api
            && WITNESS_PORTS.contains(&address.port())
            && (settings.nodes.is_empty() || settings.nodes.contains(&address.ip()))
            && counters.witnesses.load(Relaxed) < MAX_WITNESSES;
        let mut client = Self {
            side: Side::new(socket),
            kind: Client::Regular(address.ip()),
            arrived: now,
            address,
            lacks_resources: false,
            displaced: 0,
            service: None,
        };
        if is_witness {
            counters.witnesses.fetch_add(1, Relaxed);
            client.kind = Client::Witness(address.port());
        } else {
            client.record(settings, counters, journal);
        }
        client
    }

    /// Makes a regular client of one that was taken for a witness.
    pub fn promote(&mut self, settings: &Settings, counters: &Counters, journal: &Journal) {
        counters.witnesses.fetch_sub(1, Relaxed);
        self.kind = Client::Regular(self.address.ip());
        self.record(settings, counters, journal);
    }

    pub fn is_witness(&self) -> bool {
        matches!(self.kind, Client::Witness(_))
    }

    fn record(&mut self, settings: &Settings, counters: &Counters, journal: &Journal) {
        counters.accepted.fetch_add(1, Relaxed);
        self.service = self.dialled(&settings.vips);
        if let Some(connection) = self.journal_entry() {
            journal.opened(connection);
        }
    }

    /// What the client dialled, if that is one of `vips`.
    pub fn dialled(&self, vips: &[IpAddr]) -> Option<SocketAddr> {
        if vips.is_empty() {
            return None;
        }
        let ask_kernel = || self.side.socket.local_addr().ok()?.as_socket();
        let local = canonical(self.service.or_else(ask_kernel)?);
        vips.contains(&local.ip()).then_some(local)
    }

    /// Sends the PROXY header, for which a new socket always has room. Returns whether it went.
    pub fn introduce(&self, version: ProxyProtocol, backend: &Socket) -> bool {
        let dialled = self.side.socket.local_addr().ok();
        dialled
            .and_then(|it| it.as_socket())
            .is_some_and(|dialled| {
                let header = proxy_protocol::header(version, self.address, dialled);
                send(backend, &header, SendFlags::NOSIGNAL) == Ok(header.len())
            })
    }

    /// Closes the client's socket, and records why.
    pub fn close(
        self,
        ending: Ending,
        served: Served,
        settings: &Settings,
        counters: &Counters,
        journal: &Journal,
    ) {
        if ending == Ending::VipMoved {
            reset_from_vip(&self.side.socket);
        } else if !ending.is_orderly() {
            reset_on_close(&self.side.socket);
        }
        if self.is_witness() {
            counters.witnesses.fetch_sub(1, Relaxed);
            return;
        }
        if let Ending::Rejected(rejection) = ending {
            counters.rejected[rejection as usize].fetch_add(1, Relaxed);
        }
        match (self.journal_entry(), ending) {
            (Some(connection), Ending::VipMoved) => journal.abandoned(connection, Instant::now()),
            (Some(connection), _) => journal.closed(connection),
            (None, _) => {}
        }
        if settings.logs_access {
            access_log::write(self.address, served, self.arrived.elapsed(), ending.label());
        }
    }

    fn journal_entry(&self) -> Option<ClientConnection> {
        let (client, service) = (self.address, self.service?);
        Some(ClientConnection { client, service })
    }
}
