//! Idle clients learn of a takeover at once.

use std::io::{ErrorKind, Read};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};

use kubeha_lb::model::ClientConnection;
use kubeha_lb::net::{NeighbourSocket, Segment, SegmentSender};
use lab::{Host, Lab, VIP, VIP6, eventually};

use super::inside::{Inside, hold, ip};
use super::interception::{FIREWALL, Intercepted, PORT, pod_behind};

const CONNECTIONS: usize = 40;

/// Opens idle connections from `client` to a holder, and moves the VIP to `new` behind their
/// backs. `gateway` is the host on the link that they come through.
fn all_are_reset(vip: IpAddr, client: &Host, gateway: &Host, new: &Host) {
    let old = new.lab().host("old", if vip.is_ipv4() { 21 } else { 22 });
    let service = SocketAddr::new(vip, PORT);
    hold(&old, vip);
    let listener = old.run(|| TcpListener::bind(service)).unwrap();
    let connect = |_| {
        let stream = client.client().tcp(service).unwrap();
        stream.set_nonblocking(true).unwrap();
        (stream, listener.accept().unwrap())
    };
    let connections: Vec<_> = (0..CONNECTIONS).map(connect).collect();

    old.cut();
    hold(new, vip);
    let announcer = Inside::open(new, |link| NeighbourSocket::open(link, &[vip], &[]));
    announcer.with(|socket| socket.as_ref().unwrap().announce().unwrap());
    eventually("the VIP has moved", || {
        gateway.neighbour(vip) == Some(new.mac())
    });
    let state = |mut stream: &TcpStream| stream.read(&mut [0]).unwrap_err().kind();
    assert_eq!(state(&connections[0].0), ErrorKind::WouldBlock);

    new.run(|| {
        let resetter = SegmentSender::open(None).unwrap();
        for &(_, (_, client)) in &connections {
            (resetter.send(Segment::stray_syn_ack(service, client))).unwrap();
        }
    });
    for (stream, _) in &connections {
        eventually("a reset", || state(stream) == ErrorKind::ConnectionReset);
    }
}

#[test]
fn idle_clients_are_reset() {
    let lab = Lab::new();
    let (client, new) = (lab.host("client", 50), lab.host("new", 12));
    for vip in [VIP, VIP6] {
        all_are_reset(vip, &client, &client, &new);
    }
}

#[test]
fn so_are_masqueraded_pods_when_the_new_holder_intercepts_behind_a_firewall() {
    let lab = Lab::new();
    let (worker, new) = (lab.host("worker", 50), lab.host("new", 12));
    let pod = pod_behind(&worker, false);
    let _intercepted = Intercepted::on(&new);
    new.nft(FIREWALL);
    for vip in [VIP, VIP6] {
        all_are_reset(vip, &pod, &worker, &new);
    }
}

#[test]
fn dead_clients_cost_only_a_retry() {
    let new = Lab::new().host("new", 12);
    hold(&new, VIP);
    new.run(|| {
        let resetter = SegmentSender::open(None).unwrap();
        let mut pauses = 0;
        for number in 0..5000_u16 {
            let dead = ip(&format!("192.0.2.{}", 150 + number % 20));
            let (client, service) = ((dead, 30_000 + number).into(), (VIP, PORT).into());
            let connection = ClientConnection { client, service };
            if let Err(error) = resetter.send(Segment::stray_syn_ack(
                connection.service,
                connection.client,
            )) {
                assert_eq!(error.kind(), ErrorKind::WouldBlock);
                pauses += 1;
                resetter
                    .send(Segment::stray_syn_ack(
                        connection.service,
                        connection.client,
                    ))
                    .unwrap();
            }
        }
        assert!(pauses > 0, "the send buffer never filled");
    });
}

#[test]
fn a_routing_rule_for_an_ipv6_vip_applies() {
    let lab = Lab::new();
    let (worker, new) = (lab.host("worker", 50), lab.host("new", 12));
    new.ip("route add unreachable 2001:db8::50/128
         route add 2001:db8::50/128 dev eth0 table 100");
    new.exec(
        "ip",
        &[
            "-6",
            "rule",
            "add",
            "from",
            &VIP6.to_string(),
            "table",
            "100",
        ],
    );
    all_are_reset(VIP6, &worker, &worker, &new);
}
