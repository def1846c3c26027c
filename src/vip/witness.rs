//! Asks whether an address serves, by the one path that every firewall leaves open.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustls::client::Resumption;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_rustls::TlsConnector;

use crate::election::{Event, ProbeResult};
use crate::model::WITNESS_PORTS;

/// Longer than the election waits for a silent holder, and short enough that the fastest probing
/// does not come round to a source port that is still in use.
const PROBE_TIMEOUT: Duration = Duration::from_millis(2200);
/// More than a server sends after a handshake, in session tickets.
const MOST_READ: u64 = 16 * 1024;

pub(super) struct Witness {
    pub source: IpAddr,
    /// The socket mark of its probes.
    pub mark: Option<u32>,
    ports: std::iter::Cycle<std::ops::RangeInclusive<u16>>,
    tls: TlsConnector,
    probes: JoinSet<()>,
    results: mpsc::UnboundedSender<Event>,
}

impl Witness {
    pub fn new(source: IpAddr, results: mpsc::UnboundedSender<Event>) -> anyhow::Result<Self> {
        let mut config = crate::crypto::accepting_any_chain(false)?.with_no_client_auth();
        // A resumed handshake has no large packet, which a bad MTU would drop.
        config.resumption = Resumption::disabled();
        Ok(Self {
            source,
            mark: None,
            ports: WITNESS_PORTS.cycle(),
            tls: Arc::new(config).into(),
            probes: JoinSet::new(),
            results,
        })
    }

    pub fn ask_holder(&mut self, service: SocketAddr) {
        let asked = Instant::now();
        self.start(service, move |result| Event::VipProbed { asked, result });
    }

    pub fn ask_node(&mut self, node: SocketAddr) {
        self.start(node, move |result| Event::NodeProbed(node.ip(), result));
    }

    fn start(
        &mut self,
        target: SocketAddr,
        to_event: impl Fn(ProbeResult) -> Event + Send + Sync + 'static,
    ) {
        while self.probes.try_join_next().is_some() {}
        let ip = match (target.is_ipv4(), self.source.is_ipv4()) {
            (true, false) => Ipv4Addr::UNSPECIFIED.into(),
            (false, true) => Ipv6Addr::UNSPECIFIED.into(),
            _ => self.source,
        };
        let source = SocketAddr::new(ip, self.ports.next().expect("a cycle never ends"));
        let (tls, results, mark) = (self.tls.clone(), self.results.clone(), self.mark);
        let report = move |result| drop(results.send(to_event(result)));
        self.probes.spawn(async move {
            let _ =
                tokio::time::timeout(PROBE_TIMEOUT, probe(source, target, mark, tls, report)).await;
        });
    }
}

async fn probe(
    source: SocketAddr,
    target: SocketAddr,
    mark: Option<u32>,
    tls: TlsConnector,
    report: impl Fn(ProbeResult),
) {
    let stream = match connect(source, target, mark).await {
        Ok(stream) => stream,
        Err(error) => {
            return match error.kind() {
                ErrorKind::ConnectionRefused => report(ProbeResult::Refused),
                // Accepted and reset again before we looked.
                ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => report(ProbeResult::Closed),
                _ => {}
            };
        }
    };
    report(ProbeResult::Connected);
    let mut stream = match tls.connect(target.ip().into(), stream).await {
        Ok(stream) => stream,
        // Any answer counts, since the backend need not speak TLS.
        Err(error) if error.kind() == ErrorKind::InvalidData => return report(ProbeResult::Served),
        Err(_) => return report(ProbeResult::Closed),
    };
    report(ProbeResult::Served);
    // An apiserver logs a reset that comes before it has closed.
    stream.get_mut().1.send_close_notify();
    if stream.flush().await.is_ok() {
        let mut rest = stream.get_mut().0.take(MOST_READ);
        let _ = tokio::io::copy(&mut rest, &mut tokio::io::sink()).await;
    }
}

async fn connect(
    source: SocketAddr,
    target: SocketAddr,
    mark: Option<u32>,
) -> io::Result<TcpStream> {
    let socket = if target.is_ipv4() {
        TcpSocket::new_v4()
    } else {
        TcpSocket::new_v6()
    }?;
    socket.set_reuseaddr(true)?;
    socket.set_nodelay(true)?;
    // Closing with a reset leaves no TIME_WAIT on our few ports.
    socket2::SockRef::from(&socket).set_linger(Some(Duration::ZERO))?;
    if let Some(mark) = mark {
        socket2::SockRef::from(&socket).set_mark(mark)?;
    }
    socket.bind(source)?;
    socket.connect(target).await
}
