//! Nothing that happens to a daemon or to the VIP may cut a connection.

use std::thread::sleep;

use lab::{Behaviour, Cluster, Signal, eventually};

use super::support::{Crowd, apiserver_sees, direct, move_vip, ms, settle, start, tally};

fn outlive_each_holder(cluster: &Cluster, crowd: &mut Crowd) {
    move_vip(cluster);
    crowd.assert_all_survive("a step-down");
    for signal in [Signal::TERM, Signal::KILL, Signal::STOP] {
        let old = cluster.holder();
        let node = &cluster.nodes[old];
        node.process().signal(signal);
        let new = cluster.successor(old);
        crowd.assert_all_survive(&format!("{signal:?}"));
        eventually("the lease ends", || cluster.holders() == [new]);
        crowd.assert_all_survive("the end of the lease");
        if signal == Signal::STOP {
            node.process().signal(Signal::CONT);
        } else {
            node.process().wait();
            node.start();
        }
        settle(cluster);
        crowd.assert_all_survive("its return");
    }
}

#[test]
fn connections_outlive_a_step_down_a_stop_a_kill_and_a_freeze() {
    for port in [8443, 6443] {
        let cluster = start(direct(3).yaml(&format!("port: {port}")));
        let mut crowd = Crowd::gather(&cluster);
        let traffic = crowd.traffic();
        outlive_each_holder(&cluster, &mut crowd);
        traffic.stop().assert_none_failed();
    }
}

#[test]
fn on_ipv6_only_the_holders_own_connection_ends_and_it_is_reset() {
    for port in [8443, 6443] {
        let cluster = start(direct(3).ipv6().yaml(&format!("port: {port}")));
        let (mut crowd, holder) = (Crowd::gather(&cluster), cluster.holder());
        let remote = crowd.members[..30].iter().map(|one| one.client.clone());
        let traffic = lab::Traffic::among(remote.collect(), cluster.service);
        move_vip(&cluster);
        crowd.expect_resets(|one| one.node == Some(holder));
        if port == 8443 {
            outlive_each_holder(&cluster, &mut crowd);
        }
        crowd.assert_all_survive("the moves");
        traffic.stop().assert_none_failed();
    }
}

#[test]
fn every_node_is_restarted_in_turn_among_two_and_among_five() {
    for size in [2, 5] {
        let cluster = start(direct(size));
        let mut crowd = Crowd::gather(&cluster);
        let traffic = crowd.traffic();
        for node in &cluster.nodes {
            assert!(node.process().stop().success());
            crowd.assert_all_survive("a stop");
            node.start();
            settle(&cluster);
        }
        crowd.assert_all_survive("the restarts");
        traffic.stop().assert_none_failed();
    }
}

#[test]
fn a_node_whose_daemon_stays_down_goes_on_serving_and_passing_packets_on() {
    let cluster = start(direct(3).yaml("timeouts: {drain: 10m}"));
    let mut crowd = Crowd::gather(&cluster);
    let holder = cluster.holder();
    let (down, drained) = (
        &cluster.nodes[(holder + 1) % 3],
        &cluster.nodes[(holder + 2) % 3],
    );
    // Some clients of the drained node now stick to the other, which gets their packets first.
    down.cli(&["drain", drained.name()]).success();
    let traffic = crowd.traffic();
    sleep(ms(1500));
    down.process().kill();
    // Longer than any of its rules' sets lasts without it.
    sleep(ms(16_000));
    crowd.assert_all_survive("a long absence");
    let before = down.apiserver().requests();
    eventually("it gets new connections", || {
        down.apiserver().requests() > before + 3
    });
    traffic.stop().assert_none_failed();
}

#[test]
fn one_failed_check_after_a_restart_resets_nothing() {
    let cluster = start(direct(3));
    let mut crowd = Crowd::gather(&cluster);
    let node = &cluster.nodes[(cluster.holder() + 1) % 3];
    node.process().kill();
    node.apiserver().set_behaviour(Behaviour::Silent);
    node.start();
    node.process().wait_for_output("is silent");
    node.apiserver().set_behaviour(Behaviour::Serving);
    settle(&cluster);
    crowd.members.retain(|one| one.node.is_none());
    crowd.assert_all_survive("the restart");
}

#[test]
fn clients_are_shared_evenly_and_the_apiserver_sees_their_addresses() {
    let cluster = start(direct(3));
    let crowd = Crowd::gather(&cluster);
    let remote = &crowd.members[..30];
    assert_eq!(
        tally(remote.iter().map(|one| &one.watch.backend)),
        [("cp1", 10), ("cp2", 10), ("cp3", 10)]
    );
    for node in &cluster.nodes {
        let seen = apiserver_sees(node);
        for member in crowd
            .members
            .iter()
            .filter(|one| one.watch.backend == node.name())
        {
            let own = member.watch.tcp().local_addr().unwrap().ip();
            assert!(
                seen.contains(&own) && own != cluster.service.ip(),
                "{own} in {seen:?}"
            );
        }
    }
}

#[test]
fn open_connections_cross_the_holder_without_entering_its_ip_stack() {
    for builder in [direct(3), direct(3).ipv6().yaml("sticky: {enabled: false}")] {
        let cluster = start(builder);
        let (mut crowd, holder) = (Crowd::gather(&cluster), &cluster.nodes[cluster.holder()]);
        crowd
            .members
            .retain(|one| one.node.is_none() && one.watch.backend != holder.name());
        // Probes are from ports below these.
        holder.host.nft(
            "table inet early { chain in { type filter hook prerouting priority raw; tcp sport \
             > 1023 tcp dport 8443 drop; }; }",
        );
        crowd.assert_all_survive("the rule");
    }
}

#[test]
fn a_killed_holder_stops_answering_arp() {
    let cluster = start(direct(1));
    let node = &cluster.nodes[0];
    let asks = || {
        cluster.client_host.ip("neigh flush all");
        let _ = cluster.client().with_timeout(ms(300)).tcp(cluster.service);
        cluster.client_host.neighbour(cluster.service.ip())
    };
    assert_eq!(asks(), Some(node.host.mac()));
    node.process().kill();
    eventually("the lease ends", || cluster.holders().is_empty());
    assert_eq!(asks(), None);
    assert!(node.host.has_address(node.host.address()));
}

#[test]
fn a_vip_that_the_kernel_has_promoted_becomes_a_secondary_again() {
    let cluster = start(direct(1));
    let host = &cluster.nodes[0].host;
    let is_secondary = || {
        host.ip("address show to 192.0.2.100")
            .contains("192.0.2.100/24 scope global secondary")
    };
    assert!(is_secondary());
    host.sysctl("ipv4/conf/eth0/promote_secondaries", "1");
    host.ip("address delete 192.0.2.11/24 dev eth0\naddress add 192.0.2.11/24 dev eth0");
    eventually("the VIP is a secondary", is_secondary);
    assert!(host.has_address(host.address()));
}
