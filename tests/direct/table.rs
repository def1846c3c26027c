//! The nftables table among other programs, and after its daemon.

use std::time::Instant;

use lab::{Watch, eventually};

use super::support::*;
use crate::failover::support::RESET_LIMIT;

#[test]
fn a_flushed_table_comes_back_with_its_stick_entries() {
    let cluster = start(direct(3));
    let mut crowd = Crowd::gather(&cluster);
    let holder = cluster.holder();
    let clients: Vec<_> = crowd.members[..30]
        .iter()
        .map(|one| one.client.clone())
        .collect();
    let before = backends(&cluster, &clients);
    for (index, command) in [
        ((holder + 1) % 3, "flush ruleset"),
        (holder, "flush ruleset"),
        (holder, "flush table ip kubeha_lb_192_0_2_100_8443"),
    ] {
        let node = &cluster.nodes[index];
        node.host.nft(command);
        let flushed = Instant::now();
        eventually("the rules are back", || {
            node.host.nft("list ruleset").contains("goto steer")
        });
        println!("back after {:.2?}", flushed.elapsed());
        settle(&cluster);
    }
    crowd.assert_all_survive("flushes that no packet met");
    assert_eq!(backends(&cluster, &clients), before);
}

#[test]
fn a_connection_that_a_flush_has_broken_is_reset() {
    let cluster = start(direct(3));
    let mut crowd = Crowd::gather(&cluster);
    let index = (cluster.holder() + 1) % 3;
    let owner = &cluster.nodes[index];
    crowd
        .members
        .retain(|one| one.node.is_none() && one.watch.backend == owner.name());
    owner.process().signal(lab::Signal::STOP);
    owner.host.nft("flush ruleset");
    // Its last words go out untranslated, and the clients don't know them for theirs.
    owner.apiserver().restart();
    owner.process().signal(lab::Signal::CONT);
    for member in &mut crowd.members {
        assert!(member.watch.wait_closed(RESET_LIMIT).is_some());
    }
}

#[test]
fn a_saved_rule_set_loads_again_and_is_replaced() {
    for builder in [direct(2), direct(2).ipv6().yaml("sticky: {enabled: false}")] {
        let cluster = start(builder);
        let mut watches: Vec<_> = remote_clients(&cluster, 6)
            .iter()
            .map(|client| client.watch(cluster.service).unwrap())
            .collect();
        let node = &cluster.nodes[cluster.holder()];
        let saved = node.host.nft("list ruleset");
        node.host.nft(&format!("flush ruleset\n{saved}"));
        node.process()
            .wait_for_output("restoring the nftables table");
        move_vip(&cluster);
        assert!(watches.iter_mut().all(Watch::echoes));
    }
}

#[test]
fn the_tables_of_a_vip_that_is_no_longer_the_first_are_replaced() {
    let cluster = start(direct(1));
    let node = &cluster.nodes[0];
    let mut watch = cluster.client().watch(cluster.service).unwrap();
    node.process().stop();
    node.configure("vip: [192.0.2.101, 192.0.2.100]");
    node.start();
    settle(&cluster);
    let tables = node.host.nft("list tables");
    assert!(
        tables.contains("192_0_2_101") && !tables.contains("192_0_2_100"),
        "{tables}"
    );
    assert!(watch.echoes());
}

#[test]
fn two_instances_share_their_hosts_and_their_apiservers() {
    let cluster = start(direct(2));
    let yaml = "vip: 192.0.2.101\nport: 9443\npeerPort: 9405\nvrrp: {routerId: 99}\nadmin: {listen: \
         ':9404'}";
    let start_second = |node: &lab::Node| {
        let mut config = node.config();
        config
            .as_object_mut()
            .unwrap()
            .extend(serde_saphyr::from_str::<serde_json::Map<_, _>>(yaml).unwrap());
        config["admin"]["socket"] = node.socket().with_extension("second").to_str().into();
        let path = cluster
            .lab
            .scratch()
            .write(&format!("{}.json", node.name()), config.to_string());
        node.host
            .spawn(lab::binary(), &["--config", path.to_str().unwrap(), "run"])
    };
    let seconds: Vec<_> = cluster.nodes.iter().map(start_second).collect();
    seconds
        .iter()
        .for_each(|one| one.wait_for_output("take the direct path"));
    for service in [cluster.service, "192.0.2.101:9443".parse().unwrap()] {
        remote_clients(&cluster, 4)
            .iter()
            .for_each(|client| drop(client.backend(service).unwrap()));
    }
    lab::holds_for(ms(1500), "no alarm", || {
        let mut logs = seconds
            .iter()
            .map(|one| one.output())
            .chain(cluster.nodes.iter().map(lab::Node::log));
        logs.all(|log| !log.contains("firewall or the reverse-path filter"))
    });
}

#[test]
fn a_leftover_table_does_not_capture_haproxys_clients() {
    let cluster = start(direct(2));
    let host = &cluster.nodes[0].host;
    cluster.nodes.iter().for_each(|node| node.process().kill());
    eventually("the lease ends", || cluster.holders().is_empty());
    let other = cluster.lab.host("other", 60);
    let _apiserver = lab::Apiserver::start(&other);
    let _haproxy = lab::haproxy(
        host,
        "defaults\n timeout connect 5s\n timeout client 1m\n timeout server 1m\nlisten api\n \
         bind :8443\n server other 192.0.2.60:6443",
    );
    host.add_address(cluster.service.ip());
    cluster.client_host.ip("neigh flush all");
    let mut clients = remote_clients(&cluster, 4);
    clients.push(host.client());
    eventually("haproxy has every client", || {
        clients.iter().all(|client| {
            client
                .backend(cluster.service)
                .is_ok_and(|name| name == "other")
        })
    });
    assert!(has_rules(&cluster.nodes[0]));
}
