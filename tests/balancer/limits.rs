//! Connection limits, the queue, and who is exempt.

use std::io::ErrorKind;
use std::time::Duration;

use kubeha_lb::model::WITNESS_PORTS;
use lab::{eventually, holds_for};
use serde_json::json;

use super::rig::{self, Rig, SERVICE, Session, backends, client_address};

fn from_witness_port(rig: &Rig, client: u8, offset: u16) -> std::io::Result<Session> {
    let source = (client_address(client), WITNESS_PORTS.start() + offset);
    Session::greet(rig::connect(rig.host(), source.into(), SERVICE)?)
}

#[test]
fn clients_over_the_limit_wait_in_order_and_those_over_the_queue_are_reset() {
    let rig = Rig::start(
        1,
        &["{maxConnections: 2, maxQueue: 2, timeouts: {queue: 1h}}"],
    );
    let (one, two) = (rig.open(1), rig.open(2));
    let (third, fourth) = (rig.connect(3).unwrap(), rig.connect(4).unwrap());
    assert_eq!(
        rig.try_open(5).unwrap_err().kind(),
        ErrorKind::ConnectionReset
    );
    let frontend = rig.frontend();
    assert_eq!((frontend.queued, frontend.rejected["queue-full"]), (2, 1));

    drop(two);
    let _third = Session::greet(third).unwrap();
    eventually("one still waits", || rig.frontend().queued == 1);
    drop(one);
    assert!(Session::greet(fourth).unwrap().echoes());
}

#[test]
fn a_client_waits_for_a_full_backend_only_until_the_queue_timeout() {
    let limit = backends(&[json!({"maxConnections": 1})]);
    let rig = Rig::start(1, &[&limit, "timeouts: {queue: 300ms}"]);
    let holder = rig.open(1);
    assert_eq!(
        rig.try_open(2).unwrap_err().kind(),
        ErrorKind::ConnectionReset
    );
    assert_eq!(rig.frontend().rejected["queue-timeout"], 1);
    assert!(holder.echoes());
}

#[test]
fn raising_the_limit_lets_the_queue_in() {
    let rig = Rig::start(1, &["{maxConnections: 1, timeouts: {queue: 1h}}"]);
    let (_holder, waiting) = (rig.open(1), rig.connect(2).unwrap());
    rig.reload("maxConnections: 2");
    assert!(Session::greet(waiting).unwrap().echoes());
}

#[test]
fn a_witness_is_served_past_the_limits_and_leaves_no_trace() {
    let rig = Rig::start(
        3,
        &["{maxConnections: 1, maxQueue: 0, log: {access: true}}"],
    );
    let holder = rig.open(1);
    for offset in 0..4 {
        assert!(from_witness_port(&rig, 9, offset).unwrap().echoes());
    }
    drop(holder);
    rig.process.wait_for_output("127.0.2.1:");
    assert_eq!(rig.visit([2]), "b", "the round-robin cursor has not moved");
    let frontend = rig.frontend();
    assert_eq!((frontend.connections_total, frontend.stick_entries), (2, 2));
    assert!(!rig.process.output().contains("127.0.2.9"));
}

#[test]
fn a_stranger_on_a_witness_port_is_a_regular_client() {
    let cluster = lab::Cluster::builder(1)
        .yaml("{maxConnections: 1, maxQueue: 0}")
        .start();
    let _holder = cluster.client().watch(cluster.service).unwrap();
    let source = (cluster.client_host.address(), *WITNESS_PORTS.start());
    let greeting = rig::connect(&cluster.client_host, source.into(), cluster.service);
    let error = greeting.and_then(Session::greet).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ConnectionReset);
}

#[test]
fn an_idle_timeout_spares_a_connection_that_carries_something() {
    let rig = Rig::start(1, &["timeouts: {idle: 2s}"]);
    let (idle, busy) = (rig.open(1), rig.open(2));
    holds_for(Duration::from_secs(3), "the busy one works", || {
        busy.echoes()
    });
    assert_eq!(idle.end(), ErrorKind::UnexpectedEof);
}
