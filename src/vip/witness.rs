//! Asks whether an address serves, by the one path that every firewall leaves open.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustls::{ClientConfig, ClientConnection, RootCertStore};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::election::{Event, ProbeResult};
use crate::model::WITNESS_PORTS;

/// Longer than the election waits for a silent holder, and short enough that the fastest probing
/// does not come round to a source port that is still in use.
const PROBE_TIMEOUT: Duration = Duration::from_millis(1500);

pub(super) struct Witness {
    pub source: IpAddr,
    /// The socket mark of its probes.
    pub mark: Option<u32>,
    ports: std::iter::Cycle<std::ops::RangeInclusive<u16>>,
    hello: Arc<[u8]>,
    probes: JoinSet<()>,
    results: mpsc::UnboundedSender<Event>,
}

impl Witness {
    pub fn new(source: IpAddr, results: mpsc::UnboundedSender<Event>) -> anyhow::Result<Self> {
        let hello = client_hello(source)?.into();
        Ok(Self {
            source,
            mark: None,
            ports: WITNESS_PORTS.cycle(),
            hello,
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
        let (hello, results, mark) = (self.hello.clone(), self.results.clone(), self.mark);
        let report = move |result| drop(results.send(to_event(result)));
        self.probes.spawn(async move {
            let _ =
                tokio::time::timeout(PROBE_TIMEOUT, probe(source, target, mark, &hello, report))
                    .await;
        });
    }
}

async fn probe(
    source: SocketAddr,
    target: SocketAddr,
    mark: Option<u32>,
    hello: &[u8],
    report: impl Fn(ProbeResult),
) {
    let mut stream = match connect(source, target, mark).await {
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
    let is_answered = stream.write_all(hello).await.is_ok() && stream.read_u8().await.is_ok();
    report(if is_answered {
        ProbeResult::Served
    } else {
        ProbeResult::Closed
    });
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
    // Closing with a reset leaves no TIME_WAIT on our few ports.
    socket2::SockRef::from(&socket).set_linger(Some(Duration::ZERO))?;
    if let Some(mark) = mark {
        socket2::SockRef::from(&socket).set_mark(mark)?;
    }
    socket.bind(source)?;
    socket.connect(target).await
}

/// Any answer to it counts, so the handshake is never finished and one hello serves for all.
fn client_hello(address: IpAddr) -> anyhow::Result<Vec<u8>> {
    let config = ClientConfig::builder_with_provider(crate::crypto::provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(RootCertStore::empty())
        .with_no_client_auth();
    let mut hello = Vec::new();
    ClientConnection::new(config.into(), address.into())?.write_tls(&mut hello)?;
    Ok(hello)
}
