//! What the relay offers the election and the peers.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use futures_util::FutureExt;
use kubeha_lb::config::{Backend, Config, OneOrMany};
use kubeha_lb::datapath::relay::{Entry, Listeners, Proxy};
use kubeha_lb::model::{ClientConnection, StickEntry};
use lab::{Host, eventually};

use super::rig::{self, NAMES, SERVICE, Server, Session, backend_address, client_address};

const VIP: IpAddr = IpAddr::V4(Ipv4Addr::new(127, 0, 3, 1));
const AT_VIP: SocketAddr = SocketAddr::new(VIP, 8443);

struct Embedded {
    proxy: Proxy,
    host: Host,
    _servers: [Server; 2],
}

fn config() -> Config {
    let backend = |index: usize| Backend::new(NAMES[index], backend_address(index).into());
    let mut config = Config {
        vip: OneOrMany(vec![VIP.into()]),
        backends: vec![backend(0), backend(1)],
        threads: Some(2),
        max_connections: 8,
        ..Config::default()
    };
    config.timeouts.queue.0 = Duration::from_secs(3600);
    config
}

impl Embedded {
    fn start() -> Self {
        let (host, config) = (rig::lone_host(), config());
        let proxy = host.run(|| Proxy::start(Listeners::open(&config, Entry::Port)?, &config));
        Self {
            proxy: proxy.unwrap(),
            _servers: [0, 1].map(|index| Server::named(&host, index)),
            host,
        }
    }

    fn connect(&self, client: u8, service: SocketAddr) -> std::net::TcpStream {
        rig::connect(&self.host, (client_address(client), 0).into(), service).unwrap()
    }

    fn open(&self, client: u8, service: SocketAddr) -> Session {
        Session::greet(self.connect(client, service)).unwrap()
    }
}

#[test]
fn the_journal_tells_of_the_vips_clients_and_of_stick_entries() {
    let node = Embedded::start();
    node.proxy.set_journalling(true);
    assert_eq!(node.proxy.changed().now_or_never(), None);
    let (at_vip, _elsewhere) = (node.open(1, AT_VIP), node.open(2, SERVICE));
    let connection = ClientConnection {
        client: at_vip.stream.local_addr().unwrap(),
        service: AT_VIP,
    };
    assert_eq!(node.proxy.changed().now_or_never(), Some(()));
    let changes = node.proxy.take_changes();
    let stuck: Vec<_> = changes
        .stuck
        .iter()
        .map(|one| (one.client, &*one.backend))
        .collect();
    assert_eq!(stuck, [(client_address(1), "a"), (client_address(2), "b")]);
    assert_eq!(changes.opened, [connection]);
    assert_eq!(node.proxy.client_connections(), [connection]);

    drop(at_vip);
    eventually("the close is told", || {
        node.proxy.take_changes().closed == [connection]
    });
    assert_eq!(node.proxy.client_connections(), []);
}

#[test]
fn a_peers_entries_steer_clients_and_are_not_told_again() {
    let node = Embedded::start();
    node.proxy.set_journalling(true);
    let entry = |number: u32| StickEntry {
        client: (0x7f00_0200 + number).to_be_bytes().into(),
        backend: "b".into(),
        expires_in_ms: 600_000,
    };
    node.proxy
        .learn_stick_entries((0..3000).map(entry).collect());
    assert!(node.proxy.take_changes().is_empty());
    assert_eq!(node.proxy.stick_entries().len(), 3000);
    assert_eq!(node.open(1, AT_VIP).backend, 'b');
}

#[test]
fn a_departing_vips_clients_are_reset_queued_ones_too_and_no_others() {
    let node = Embedded::start();
    let elsewhere = node.open(1, SERVICE);
    let relayed: Vec<Session> = (2..=8).map(|client| node.open(client, AT_VIP)).collect();
    let waiting: Vec<_> = (9..=20)
        .map(|client| node.connect(client, AT_VIP))
        .collect();
    node.proxy.reset_clients(&[VIP]).blocking_recv().unwrap();
    assert_eq!(node.proxy.client_connections(), []);
    assert!(
        relayed
            .iter()
            .all(|session| session.end() == ErrorKind::ConnectionReset)
    );
    for stream in waiting {
        assert_eq!(
            Session::greet(stream).unwrap_err().kind(),
            ErrorKind::ConnectionReset
        );
    }
    assert!(elsewhere.echoes());
    eventually("the VIP is served again", || {
        let stream = rig::connect(&node.host, (client_address(1), 0).into(), AT_VIP);
        stream.and_then(Session::greet).is_ok()
    });
}

#[test]
fn an_idle_relay_shows_progress_and_no_capacity_before_its_checks() {
    let node = Embedded::start();
    let (watchdog, start) = (node.proxy.watchdog(), std::time::Instant::now());
    let mut checks =
        (0..).map(|count| watchdog.is_stalled(start + kubeha_lb::pool::HEARTBEAT * count));
    for _ in 0..2 {
        assert!(checks.by_ref().take(10_000).any(|is_stalled| is_stalled));
        eventually("every worker turns", || checks.next() == Some(false));
    }
    assert_eq!(node.proxy.capacity(), None);
}

#[test]
fn a_second_instance_or_a_foreign_address_is_refused_with_the_fix() {
    let node = Embedded::start();
    let error = |config: &Config| {
        let opened = node.host.run(|| Listeners::open(config, Entry::Port));
        opened.err().unwrap().to_string()
    };
    assert!(error(&config()).contains("port 8443 is already in use; stop what listens"));
    let mut foreign = config();
    foreign.listen_address = "192.0.2.77".parse().unwrap();
    assert!(error(&foreign).contains("correct `listenAddress`"));
}
