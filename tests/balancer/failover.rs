//! Backends that fail before the checks notice.

use std::io::ErrorKind;

use lab::eventually;

use super::rig::{RARE_CHECKS, Rig};

#[test]
fn killing_a_clients_backend_fails_no_later_connection() {
    let mut rig = Rig::start(3, &[RARE_CHECKS]);
    assert_eq!(rig.visit([1]), "a");
    rig.servers[0] = None;
    assert_eq!(rig.visit([1; 5]), "bbbbb");
    let dead = rig.backend(0);
    assert_eq!((dead.connect_errors["refused"], dead.retries), (1, 1));
}

#[test]
fn a_dead_host_is_raced_and_keeps_its_client_if_it_comes_back() {
    let rig = Rig::start(2, &[RARE_CHECKS, "timeouts: {connect: 1h}"]);
    assert_eq!(rig.visit([1]), "a");
    rig.host().drop_incoming("ip daddr 127.0.1.1");
    assert_eq!(rig.visit([1; 3]), "bbb");
    rig.host().open_firewall();
    assert_eq!(rig.visit([1]), "a");
}

#[test]
fn when_every_attempt_fails_the_client_is_reset_and_the_log_says_why() {
    let mut rig = Rig::start(3, &[RARE_CHECKS, "timeouts: {connect: 300ms}"]);
    rig.servers.drain(..2);
    rig.host().drop_incoming("ip daddr 127.0.1.3");
    assert_eq!(
        rig.try_open(1).unwrap_err().kind(),
        ErrorKind::ConnectionReset
    );
    assert_eq!(rig.backend(2).connect_errors["timeout"], 1);
    let frontend = rig.frontend();
    assert_eq!(
        (frontend.rejected["connect-failed"], frontend.connections),
        (1, 0)
    );
    rig.process
        .wait_for_output("turned away 1 client: no backend took the connection");
}

#[test]
fn retries_bounds_the_attempts() {
    let mut rig = Rig::start(3, &[RARE_CHECKS, "retries: 1"]);
    rig.servers.drain(..2);
    assert!(rig.try_open(1).is_err());
    assert_eq!(rig.backend(2).connections_total, 0);
}

#[test]
fn a_client_that_gives_up_while_dialling_leaves_nothing_behind() {
    let limit = super::rig::backends(&[serde_json::json!({"maxConnections": 1})]);
    let rig = Rig::start(1, &[RARE_CHECKS, &limit, "timeouts: {connect: 1h}"]);
    rig.host().drop_incoming("ip daddr 127.0.1.1");
    let stream = rig.connect(1).unwrap();
    eventually("it is admitted", || rig.frontend().connections == 1);
    super::rig::reset(stream);
    eventually("it is gone", || rig.frontend().connections == 0);
    rig.host().open_firewall();
    assert_eq!(rig.visit([1]), "a");
}
