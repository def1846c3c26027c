//! At the relay's limit, the greediest address gives way.

use std::io::{ErrorKind, Read};
use std::net::{IpAddr, TcpStream};

use kubeha_lb::model::{AlarmKind, WITNESS_PORTS};
use lab::{Cluster, eventually};
use serde_json::json;

use super::rig::{self, Rig, SERVICE, Session, backends, client_address};
use crate::direct::support::remote_clients;
use crate::failover::support::{RESET_LIMIT, alarm, wait_for_alarm};

const GREEDY: u8 = 1;

fn alive(sessions: &[Session]) -> usize {
    sessions.iter().filter(|one| one.echoes()).count()
}

#[test]
fn an_address_that_fills_the_relay_and_its_queue_gives_way_only_to_others() {
    let rig = Rig::start(
        1,
        &["{maxConnections: 10, maxQueue: 4, timeouts: {queue: 1h}}"],
    );
    let greedy: Vec<Session> = (0..10).map(|_| rig.open(GREEDY)).collect();
    let queued: Vec<TcpStream> = (0..4).map(|_| rig.connect(GREEDY).unwrap()).collect();
    assert!(rig.try_open(GREEDY).is_err());
    let message = wait_for_alarm(&rig.node, AlarmKind::ConnectionLimit);
    assert!(message.contains("127.0.2.1 has 10;"), "{message}");
    assert_eq!(alive(&greedy), 10, "nobody else needs room");

    let mut others = vec![rig.open(2), rig.open(3)];
    assert_eq!(
        (alive(&greedy[..2]), alive(&greedy)),
        (0, 8),
        "the idlest go"
    );
    let frontend = rig.frontend();
    assert_eq!(
        (frontend.rejected["gave-way"], frontend.connections_peak),
        (2, 10)
    );
    drop(queued);

    rig.reload("{maxConnections: 5, maxQueue: 0}");
    others.push(rig.open(4));
    assert_eq!((alive(&greedy), alive(&others)), (7, 3));

    rig.reload("maxConnections: 100");
    eventually("the queue has gone", || rig.frontend().connections == 10);
    rig.reload(&backends(&[json!({"maxConnections": 10})]));
    others.push(rig.open(5));
    assert_eq!((alive(&greedy), alive(&others)), (6, 4));
}

#[test]
fn an_address_that_takes_every_descriptor_or_local_port_gives_way() {
    let rig = Rig::start_under(&["prlimit", "--nofile=200:200"], 1, &[]);
    let mut ports = 30_000..;
    let mut open = |client| {
        let source = (client_address(client), ports.next().unwrap());
        rig::connect(rig.host(), source.into(), SERVICE).and_then(Session::greet)
    };
    let mut assert_fair = || {
        let mut greedy = Vec::new();
        // More often than the reserve could bear, if each newcomer stayed in it.
        let others: Vec<Session> = (2..32)
            .map(|client| {
                greedy.extend(std::iter::from_fn(|| open(GREEDY).ok()));
                open(client).unwrap()
            })
            .collect();
        assert_eq!(alive(&others), 30);
        let message = alarm(&rig.node, AlarmKind::ConnectionLimit).unwrap();
        assert!(message.contains("open-file limit"), "{message}");
        greedy
            .into_iter()
            .chain(others)
            .for_each(|one| rig::reset(one.stream));
        eventually("all have gone", || rig.frontend().connections == 0);
    };
    assert_fair();
    rig.reload("healthCheck: {interval: 1h}");
    rig.host().sysctl("ipv4/ip_local_port_range", "20000 20039");
    assert_fair();
}

#[test]
fn silent_connections_from_many_addresses_of_the_clients_own_network_give_way() {
    let cluster = Cluster::builder(1)
        .ipv6()
        .yaml("maxConnections: 20")
        .start();
    let mut busy: Vec<_> = (0..5)
        .map(|_| cluster.client().watch(cluster.service).unwrap())
        .collect();
    let sources = (cluster.client_host).add_client_addresses_like(cluster.service.ip(), 16);
    let client = |source: IpAddr| cluster.client().with_source(source);
    let open = |source: &IpAddr| client(*source).tcp(cluster.service).unwrap();
    let _silent: Vec<TcpStream> = sources[1..].iter().map(open).collect();
    let message = wait_for_alarm(&cluster.nodes[0], AlarmKind::ConnectionLimit);
    assert!(message.contains("its /64 has 20"), "{message}");

    busy.push(
        client(cluster.client_host.address6())
            .watch(cluster.service)
            .unwrap(),
    );
    busy.push(client(sources[0]).watch(cluster.service).unwrap());
    assert!(busy.iter_mut().all(lab::Watch::echoes));
}

#[test]
fn a_silent_flood_ends_at_most_one_working_connection_of_a_busier_address() {
    let cluster = Cluster::builder(1).yaml("maxConnections: 20").start();
    let (service, clients) = (cluster.service, remote_clients(&cluster, 3));
    let watch = |client: usize| clients[client].watch(service).unwrap();
    let mut busy: Vec<_> = (0..20).map(|_| watch(0)).collect();
    let _silent: Vec<_> = (0..20).map(|_| clients[1].tcp(service).unwrap()).collect();
    // It waits behind the flood, so that has had its turn once this is served.
    let _other = watch(2);
    busy.retain_mut(lab::Watch::echoes);
    assert!(busy.len() >= 18, "{} are left", busy.len());
}

#[test]
fn a_connection_from_a_witness_port_is_a_client_once_it_outlives_a_probe() {
    let rig = Rig::start(1, &["{maxConnections: 3, log: {access: true}}"]);
    let greedy: Vec<Session> = (0..3).map(|_| rig.open(GREEDY)).collect();
    let [surplus, other] = [GREEDY, 2].map(|client| {
        let source = (client_address(client), *WITNESS_PORTS.start());
        Session::greet(rig::connect(rig.host(), source.into(), SERVICE).unwrap()).unwrap()
    });
    assert!(other.echoes());
    assert_eq!(rig.backend(0).bytes_to_backend, 0);

    assert_eq!(surplus.end(), ErrorKind::ConnectionReset);
    assert_eq!(greedy[0].end(), ErrorKind::ConnectionReset);
    let (frontend, backend) = (rig.frontend(), rig.backend(0));
    assert_eq!((frontend.connections_total, frontend.stick_entries), (5, 2));
    assert_eq!((backend.connections, backend.bytes_to_backend), (3, 4));
    assert_eq!((alive(&greedy), other.echoes()), (2, true));
    drop(other);
    rig.process.wait_for_output("127.0.2.2:");
    assert_eq!(rig.frontend().connections, 2);
}

#[test]
fn a_full_relay_looks_for_dead_clients_before_the_same_ones_wait_in_vain() {
    let rig = Rig::start(1, &["{maxConnections: 3, timeouts: {queue: 1h}}"]);
    let [first, second, live] = [1, 2, 3].map(|client| rig.open(client));
    rig.host().drop_incoming("tcp dport 8443 tcp flags rst");
    rig::reset(first.stream);
    rig::reset(second.stream);
    rig.host().open_firewall();
    assert_eq!(rig.frontend().connections, 3);

    let again = [1, 2].map(|client| rig.connect(client).unwrap());
    for mut stream in &again {
        stream.set_read_timeout(Some(RESET_LIMIT)).unwrap();
        stream.read_exact(&mut [0]).unwrap();
    }
    assert!(live.echoes());
}
