use std::io::{Read, Write};
use std::net::TcpListener;
use std::thread;

use kubeha_lb::config::Secret;
use kubeha_lb::peers::Keys;
use kubeha_lb::peers::wire::{self, Frame};
use lab::{Apiserver, Cluster};

use super::support::*;

fn pair() -> Cluster {
    Cluster::builder(2).yaml("vip: null").build()
}

#[test]
fn a_peer_that_cannot_be_reached() {
    let cluster = pair();
    cluster.nodes[1].host.drop_incoming("tcp dport 8405");
    Preflight::on(&cluster)
        .run()
        .only("warning[peer]", &["cp2", "192.0.2.12:8405", "firewall"]);
}

#[test]
fn another_program_on_a_peers_port() {
    let cluster = pair();
    let _server = Apiserver::start_on_port(&cluster.nodes[1].host, "other", 8405);
    Preflight::on(&cluster)
        .run()
        .only("error[peer]", &["cp2", "`peerPort`"]);
}

#[test]
fn a_peer_with_another_secret_or_name() {
    let cluster = pair();
    let peer = &cluster.nodes[1];
    peer.configure(
        "nodes: [{name: cp1, address: 192.0.2.11}, {name: master2, address: 192.0.2.12}]",
    );
    peer.start();
    lab::eventually("it answers", || peer.try_status().is_some());
    Preflight::on(&cluster)
        .run()
        .only("warning[peer]", &["calls itself master2"]);

    cluster.nodes[0].configure("secret: not the same as on the other node");
    Preflight::on(&cluster)
        .run()
        .only("error[peer]", &["cp2", "wrong secret"]);
}

/// No namespace has a wall clock of its own, so this stands in for a daemon whose clock is off.
fn answer_with_clock(listener: &TcpListener, secret: &str, ahead_seconds: i64) {
    let keys = Keys::derive(&[Secret::new(secret)]).unwrap();
    let tls = rustls::ServerConnection::new(keys.server).unwrap();
    let mut stream = rustls::StreamOwned::new(tls, listener.accept().unwrap().0);
    let mut header = [0; wire::HEADER];
    stream.read_exact(&mut header).unwrap();
    let mut body = vec![0; wire::body_length(header).unwrap()];
    stream.read_exact(&mut body).unwrap();
    let Ok(Some(Frame::Hello(mut hello))) = wire::decode(&body) else {
        panic!("a call starts with a hello");
    };
    hello.name = "cp2".into();
    hello.clock += ahead_seconds * 1_000_000;
    stream
        .write_all(&wire::encode(&Frame::Hello(hello)))
        .unwrap();
}

#[test]
fn a_peer_whose_clock_is_off() {
    let cluster = pair();
    let secret = cluster.nodes[0].config()["secret"]
        .as_str()
        .unwrap()
        .to_owned();
    let listener = cluster.nodes[1]
        .host
        .run(|| TcpListener::bind("192.0.2.12:8405").unwrap());
    let daemon = thread::spawn(move || {
        [300, -300].map(|seconds| answer_with_clock(&listener, &secret, seconds))
    });
    Preflight::on(&cluster)
        .run()
        .only("warning[clock]", &["cp2", "s ahead of"]);
    Preflight::on(&cluster)
        .run()
        .only("warning[clock]", &["cp2", "s behind"]);
    daemon.join().unwrap();
}
