//! What the checks do to clients.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use kubeha_lb::model::Health;
use lab::{Behaviour, PATIENCE, Scratch, eventually, holds_for};

use super::rig::{Rig, SERVICE};

#[test]
fn an_unready_backend_gets_no_new_connections_and_its_open_ones_get_time() {
    let (rig, servers) = Rig::with_apiservers(2, &["timeouts: {drain: 1h}"]);
    let mut watch = rig.tls_client(1).watch(SERVICE).unwrap();
    servers[0].set_ready(false);
    rig.process
        .wait_for_output("backend a is not ready: /readyz answered 500 (etcd failed)");
    for client in 1..=4 {
        assert_eq!(rig.tls_client(client).backend(SERVICE).unwrap(), "b");
    }
    holds_for(Duration::from_secs(1), "the watch works", || watch.echoes());

    rig.reload("timeouts: {drain: 200ms}");
    assert_eq!(watch.wait_closed(PATIENCE), Some(ErrorKind::UnexpectedEof));
}

#[test]
fn a_frozen_or_vanished_backends_connections_are_reset() {
    let (rig, servers) = Rig::with_apiservers(3, &["timeouts: {drain: 1h}"]);
    let mut watches = [1, 2, 3].map(|client| rig.tls_client(client).watch(SERVICE).unwrap());
    servers[0].set_behaviour(Behaviour::Silent);
    rig.host().drop_incoming("ip daddr 127.0.1.2");
    for watch in &mut watches[..2] {
        assert_eq!(
            watch.wait_closed(PATIENCE),
            Some(ErrorKind::ConnectionReset)
        );
    }
    assert!(watches[2].echoes());
    assert_eq!(
        [0, 1].map(|index| rig.backend(index).check.code),
        ["L6TOUT", "L4TOUT"]
    );
}

#[test]
fn late_answers_from_every_backend_close_nothing_and_the_cluster_stays_reachable() {
    let (rig, servers) = Rig::with_apiservers(2, &["timeouts: {drain: 1s}"]);
    let mut watch = rig.tls_client(1).watch(SERVICE).unwrap();
    servers
        .iter()
        .for_each(|server| server.set_behaviour(Behaviour::Stalled));
    (0..2).for_each(|index| rig.wait_for_health(index, Health::NotReady));
    holds_for(Duration::from_millis(2500), "the watch is open", || {
        watch.is_open()
    });
    assert!(rig.tls_client(2).connect(SERVICE).is_ok());
}

#[test]
fn a_backend_that_wants_credentials_is_used_with_one_warning() {
    let (rig, servers) = Rig::with_apiservers(1, &[]);
    servers[0].set_readyz(401);
    let checks = servers[0].checks();
    eventually("five more checks", || servers[0].checks() >= checks + 5);
    assert_eq!(rig.backend(0).health, Health::Ready);
    assert_eq!(
        rig.process
            .output()
            .matches("readiness can't be read")
            .count(),
        1
    );
}

#[test]
fn checks_keep_their_rate_when_each_runs_to_its_timeout() {
    let (rig, servers) = Rig::with_apiservers(1, &[]);
    servers[0].set_behaviour(Behaviour::Stalled);
    let count = || rig.backend(0).check.durations.count;
    let (start, before) = (Instant::now(), count());
    eventually("ten more checks", || count() >= before + 10);
    // Waiting the interval after each timeout would take over 7 s.
    assert!((3.0..7.0).contains(&start.elapsed().as_secs_f64()));
}

#[test]
fn a_replaced_ca_file_is_picked_up_and_a_broken_one_is_not() {
    let files = Scratch::new();
    let setting = format!(
        "healthCheck: {{caFile: {:?}}}",
        files.write("ca.crt", lab::ca().pem())
    );
    let (rig, _servers) = Rig::with_apiservers(1, &[&setting]);
    files.write("ca.crt", "half written");
    rig.process
        .wait_for_output("keep their earlier certificates");
    assert_eq!(rig.backend(0).health, Health::Ready);
    files.write("ca.crt", lab::ca().administrator().certificate.pem());
    rig.wait_for_health(0, Health::NotReady);
    files.write("ca.crt", lab::ca().pem());
    rig.wait_for_health(0, Health::Ready);
}
