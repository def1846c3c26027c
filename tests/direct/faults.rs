//! A host or an apiserver fails, and only its own connections end.

use std::io::ErrorKind;
use std::thread::sleep;
use std::time::Instant;

use lab::{Cluster, Signal, eventually, holds_for};

use super::support::*;
use crate::failover::support::RESET_LIMIT;

fn lose_power(cluster: &Cluster, lost: usize) {
    let node = &cluster.nodes[lost];
    let was_holder = cluster.holder() == lost;
    let mut crowd = Crowd::gather(cluster).without_node(lost);
    if cluster.service.is_ipv6() {
        // The successor's new connections have the VIP as their source, which is tested elsewhere.
        crowd.members.retain(|one| one.node.is_none());
    }
    let traffic = crowd.traffic();
    node.host.cut();
    let cut = Instant::now();
    let reset = crowd.expect_resets(|one| one.watch.backend == node.name());
    crowd.assert_all_survive("the power cut");
    // Until the checks and the peer channel have noticed too.
    sleep(ms(4000).saturating_sub(cut.elapsed()));
    crowd.assert_all_survive("the checks' verdict");
    let report = traffic.stop();
    let wait = assert_none_failed_since(&report, cut);
    let living = cluster
        .nodes
        .iter()
        .filter(|other| other.name() != node.name());
    living.for_each(wait_until_direct);
    println!(
        "holder: {was_holder}; reset after {:.2?}; longest wait {wait:.2?}; gap {:.2?}",
        reset - cut,
        report.longest_gap()
    );
}

#[test]
fn the_holder_loses_power() {
    for builder in [direct(3), direct(3).ipv6().yaml("port: 6443"), direct(2)] {
        let cluster = start(builder);
        lose_power(&cluster, cluster.holder());
    }
}

#[test]
fn another_master_loses_power() {
    for builder in [direct(3), direct(3).ipv6(), direct(5).yaml("port: 6443")] {
        let cluster = start(builder);
        lose_power(&cluster, (cluster.holder() + 1) % cluster.nodes.len());
    }
}

#[test]
fn a_client_on_a_master_is_reset_when_its_backends_host_dies_and_not_left_dialling_it() {
    let backends = "backends: [{name: cp2, address: 192.0.2.12}, {name: cp3, address: 192.0.2.13, backup: \
         true}]";
    let cluster = start(direct(3).priorities(&[150, 100, 50]).yaml(backends));
    let client = cluster.nodes[0].host.client();
    let mut watch = client.watch(cluster.service).unwrap();
    assert_eq!(watch.backend, "cp2");
    cluster.nodes[1].host.cut();
    assert_eq!(client.backend(cluster.service).unwrap(), "cp3");
    assert_eq!(
        watch.wait_closed(RESET_LIMIT),
        Some(ErrorKind::ConnectionReset)
    );
}

#[test]
fn a_dead_hosts_clients_are_reset_while_another_nodes_daemon_is_down() {
    let cluster = start(direct(3));
    let holder = cluster.holder();
    let (dead, down) = ((holder + 1) % 3, (holder + 2) % 3);
    let mut crowd = Crowd::gather(&cluster)
        .without_node(dead)
        .without_node(down);
    cluster.nodes[down].process().signal(Signal::STOP);
    cluster.nodes[dead].host.cut();
    crowd.expect_resets(|one| one.watch.backend == cluster.nodes[dead].name());
    crowd.assert_all_survive("both faults");
}

#[test]
fn a_holder_that_comes_back_from_a_break_resets_nobody_elses_connections() {
    for pause in [ms(1100), ms(4000)] {
        let cluster = start(
            direct(3)
                .priorities(&[150, 100, 50])
                .yaml("vrrp: {preempt: true}"),
        );
        eventually("cp1 holds", || cluster.holders() == [0]);
        let mut crowd = Crowd::gather(&cluster).without_node(0);
        crowd.members.retain(|one| one.watch.backend != "cp1");
        cluster.nodes[0].host.cut();
        sleep(pause);
        cluster.nodes[0].host.restore();
        holds_for(ms(3000), "every watch echoes", || {
            crowd.members.iter_mut().all(|one| one.watch.echoes())
        });
    }
}

#[test]
fn an_apiserver_crashes() {
    let cluster = start(direct(3));
    let mut crowd = Crowd::gather(&cluster);
    let holder = cluster.holder();
    for crashed in [(holder + 1) % 3, holder] {
        let node = &cluster.nodes[crashed];
        let on_master: Vec<bool> = crowd.members.iter().map(|one| one.node.is_some()).collect();
        let traffic = crowd.traffic();
        node.apiserver().kill();
        let crash = Instant::now();
        for mut member in crowd
            .members
            .extract_if(.., |one| one.watch.backend == node.name())
        {
            assert!(member.watch.wait_closed(RESET_LIMIT).is_some());
        }
        sleep(ms(2000));
        crowd.assert_all_survive("the crash");
        let mut report = traffic.stop();
        let refused = |one: &lab::Attempt| {
            one.result
                .as_ref()
                .is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
        };
        report
            .attempts
            .retain(|one| !(on_master[one.client] && refused(one)));
        println!(
            "longest wait {:.2?}",
            assert_none_failed_since(&report, crash)
        );
    }
}

#[test]
fn a_client_on_a_master_stops_being_refused_long_before_the_checks_notice_a_crash() {
    let cluster = start(direct(2).yaml("healthCheck: {fall: 1000}"));
    let client = cluster.nodes[0].host.client();
    let backend = cluster.index_of(&client.backend(cluster.service).unwrap());
    cluster.nodes[backend].apiserver().kill();
    let crash = Instant::now();
    eventually("the client is served", || {
        client.backend(cluster.service).is_ok()
    });
    println!("refused for {:.0?}", crash.elapsed());
    wait_until_direct(&cluster.nodes[0]);
}

#[test]
fn a_drained_or_unready_apiserver_keeps_its_connections_for_a_while_and_gets_no_more() {
    let cluster = start(direct(3).yaml("timeouts: {drain: 3s}"));
    let mut crowd = Crowd::gather(&cluster);
    let holder = cluster.holder();
    let (drained, unready) = (&cluster.nodes[(holder + 1) % 3], &cluster.nodes[holder]);
    for node in [drained, unready] {
        let (traffic, began) = (crowd.traffic(), Instant::now());
        match node.name() == drained.name() {
            true => drop(node.cli(&["drain", node.name()]).success()),
            false => node.apiserver().set_ready(false),
        }
        let first = crowd
            .members
            .iter_mut()
            .find(|one| one.watch.backend == node.name());
        assert!(first.unwrap().watch.echoes() || began.elapsed() >= ms(3000));
        let reset = crowd.expect_resets(|one| one.watch.backend == node.name());
        assert!(reset >= began + ms(3000));
        crowd.assert_all_survive("the drain");
        eventually("the apiserver has let go too", || {
            node.apiserver().open_watches() == 0
        });

        let report = traffic.stop();
        assert_none_failed_since(&report, began);
        let mut late = report
            .attempts
            .iter()
            .filter(|one| one.started > reset - ms(3000));
        assert!(late.all(|one| one.result.as_deref().ok() != Some(node.name())));
    }
}
