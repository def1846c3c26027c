//! Which backend real clients reach.

use std::net::Ipv6Addr;

use kubeha_lb::model::Health;
use lab::{Behaviour, eventually, wait_for};
use serde_json::json;

use super::rig::{self, Rig, SERVICE, Session, backends, tally};

#[test]
fn thirty_addresses_spread_evenly_and_each_keeps_its_backend() {
    let rig = Rig::start(3, &[]);
    let first = rig.visit(1..=30);
    assert_eq!(tally(&first), [10, 10, 10]);
    let backwards: String = first.chars().rev().collect();
    assert_eq!(rig.visit((1..=30).rev()), backwards);
    assert_eq!(rig.frontend().stick_entries, 30);
}

#[test]
fn weights_and_backups_are_honoured() {
    let extras = [json!({"weight": 3}), json!({}), json!({"backup": true})];
    let mut rig = Rig::start(3, &[&backends(&extras)]);
    assert_eq!(tally(&rig.visit(1..=20)), [15, 5, 0]);
    rig.servers.drain(..2);
    rig.wait_for_health(0, Health::NotReady);
    rig.wait_for_health(1, Health::NotReady);
    assert_eq!(rig.visit(1..=3), "ccc");
}

#[test]
fn least_connections_counts_what_is_open() {
    let rig = Rig::start(
        2,
        &["{balance: least-connections, sticky: {enabled: false}}"],
    );
    let mut sessions: Vec<Session> = (0..6).map(|_| rig.open(1)).collect();
    sessions.retain(|session| session.backend == 'a');
    eventually("b is empty", || rig.backend(1).connections == 0);
    sessions.extend((0..3).map(|_| rig.open(1)));
    let backends: String = sessions.iter().map(|session| session.backend).collect();
    assert_eq!(backends, "aaabbb");
}

#[test]
fn source_hashing_agrees_between_nodes() {
    let spread = || Rig::start(3, &["{balance: source, sticky: {enabled: false}}"]).visit(1..=30);
    let first = spread();
    assert!(tally(&first).iter().all(|count| *count >= 4), "{first}");
    assert_eq!(first, spread());
}

#[test]
fn an_ipv6_client_reaches_an_ipv4_backend_and_sticks() {
    let rig = Rig::start(2, &[]);
    let (source, service) = ((Ipv6Addr::LOCALHOST, 0), (Ipv6Addr::LOCALHOST, 8443));
    for _ in 0..2 {
        let stream = rig::connect(rig.host(), source.into(), service.into()).unwrap();
        assert_eq!(Session::greet(stream).unwrap().backend, 'a');
    }
}

#[test]
fn a_client_that_comes_before_the_first_check_result_is_served() {
    let host = rig::lone_host();
    let server = rig::apiserver(&host, 0);
    server.set_behaviour(Behaviour::Stalled);
    let rig = Rig::launch(
        &host,
        &[],
        1,
        &["healthCheck: {kind: https, interval: 1h, timeout: 1h}"],
    );
    wait_for("a handshake succeeds", || {
        rig.tls_client(1).connect(SERVICE).ok()
    });
    assert_eq!(rig.backend(0).health, Health::Unchecked);
}

#[test]
fn a_backend_that_is_our_own_listener_is_never_dialled() {
    let host = rig::lone_host();
    let _real = rig::Server::named(&host, 2);
    let extras = [
        json!({"address": "127.0.1.1:8443"}),
        json!({"address": "localhost:8443"}),
        json!({}),
    ];
    let rig = Rig::launch(&host, &[], 3, &[&backends(&extras)]);
    for index in 0..2 {
        rig.wait_for_health(index, Health::NotReady);
        assert!(rig.backend(index).check.reason.contains("own listener"));
    }
    assert_eq!(rig.visit(1..=3), "ccc");
    assert_eq!(rig.frontend().connections_total, 3);
}
