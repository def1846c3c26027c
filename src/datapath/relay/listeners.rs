//! The sockets that clients connect to.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

use anyhow::anyhow;
use rustix::io::Errno;
use socket2::Socket;

use super::keepalive;
use crate::config::Config;

/// Room for a whole cluster reconnecting at once. The kernel caps it at `net.core.somaxconn`.
pub(super) const BACKLOG: i32 = 65_535;

/// How clients reach the relay.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ingress {
    /// At `listenAddress` and `port`.
    Port,
    /// Through a `tproxy` rule, since the local apiserver has the port.
    Transparent,
}

pub struct Listeners {
    pub(super) sockets: Vec<Socket>,
    pub own: OwnAddresses,
}

/// Where the listeners are.
#[derive(Clone)]
pub struct OwnAddresses {
    ingress: Ingress,
    addresses: Vec<SocketAddr>,
    /// The VIPs with the service port, which lead to us or to a node like us.
    services: Vec<SocketAddr>,
}

impl Listeners {
    /// Binds, and changes nothing else on the host.
    pub fn open(config: &Config, ingress: Ingress) -> anyhow::Result<Self> {
        let vips = config.vip_addresses();
        let wanted: Vec<SocketAddr> = match ingress {
            Ingress::Port => vec![(config.listen_address.0, config.port).into()],
            Ingress::Transparent => [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]
                .into_iter()
                .filter(|ip: &IpAddr| vips.iter().any(|vip| vip.is_ipv4() == ip.is_ipv4()))
                .map(|ip| (ip, 0).into())
                .collect(),
        };
        let (mut sockets, mut addresses) = (Vec::new(), Vec::new());
        for address in wanted {
            let is_vip = vips.contains(&address.ip());
            let opened =
                crate::listen::open(address, BACKLOG, |socket| prepare(socket, ingress, is_vip));
            let socket = opened.map_err(|error| explain(address, ingress, &error))?;
            addresses.extend(socket.local_addr()?.as_socket());
            sockets.push(socket);
        }
        let services = vips.into_iter().map(|vip| (vip, config.port).into());
        let own = OwnAddresses {
            ingress,
            addresses,
            services: services.collect(),
        };
        Ok(Self { sockets, own })
    }

    /// Where the `tproxy` rule must steer clients: one address for each family of VIP.
    pub fn transparent_addresses(&self) -> Vec<SocketAddr> {
        match self.own.ingress {
            Ingress::Port => Vec::new(),
            Ingress::Transparent => self.own.addresses.clone(),
        }
    }
}

impl OwnAddresses {
    /// Whether dialling `address` would reach one of the listeners.
    pub fn contains(&self, address: SocketAddr) -> bool {
        let reaches = |own: &SocketAddr| {
            let is_wildcard = own.ip().is_unspecified() && (own.is_ipv6() || address.is_ipv4());
            own.port() == address.port()
                && (own.ip() == address.ip() || (is_wildcard && is_local(address)))
        };
        self.services.contains(&address) || self.addresses.iter().any(reaches)
    }
}

/// Asks the routing table, and sends nothing. Trying to bind would not do: hosts that ran
/// keepalived often have `ip_nonlocal_bind` on.
fn is_local(address: SocketAddr) -> bool {
    let source = || {
        let any = if address.is_ipv4() {
            "0.0.0.0:0"
        } else {
            "[::]:0"
        };
        let socket = UdpSocket::bind(any)?;
        socket.connect(address)?;
        socket.local_addr()
    };
    let ip = address.ip();
    ip.is_loopback() || ip.is_unspecified() || source().is_ok_and(|source| source.ip() == ip)
}

fn prepare(socket: &Socket, ingress: Ingress, is_vip: bool) -> io::Result<()> {
    // Both IPv4 options hold for an IPv6 socket too.
    if ingress == Ingress::Transparent {
        socket.set_ip_transparent_v4(true)?;
    }
    if is_vip {
        socket.set_freebind_v4(true)?;
    }
    // Accepted sockets inherit these, which saves a short connection five system calls.
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&keepalive::UNACCEPTED)
}

fn explain(address: SocketAddr, ingress: Ingress, error: &io::Error) -> anyhow::Error {
    let port = address.port();
    match (Errno::from_io_error(error), ingress) {
        (Some(Errno::ADDRINUSE), _) => anyhow!(
            "port {port} is already in use; stop what listens there (`ss -ltnp sport = :{port}` \
             names it: haproxy, or another kubeha-lb?), or change `port`"
        ),
        (Some(Errno::PERM | Errno::ACCESS), Ingress::Transparent) => anyhow!(
            "sharing the apiserver's port needs the NET_ADMIN capability; \
             run as root, or add it to the container"
        ),
        (Some(Errno::PERM | Errno::ACCESS), Ingress::Port) => anyhow!(
            "listening on port {port} is not permitted; add the NET_BIND_SERVICE capability, as \
             `kubeha-lb install` does for the pod, or set `port` to 1024 or more"
        ),
        (Some(Errno::ADDRNOTAVAIL), Ingress::Port) => anyhow!(
            "this host does not have the address {}; correct `listenAddress`, or leave it out",
            address.ip()
        ),
        (Some(Errno::ADDRNOTAVAIL), Ingress::Transparent) => anyhow!(
            "the loopback interface lacks the address {}; bring it up, with that family enabled",
            address.ip()
        ),
        _ => anyhow!("cannot listen on {address}: {error}"),
    }
}
