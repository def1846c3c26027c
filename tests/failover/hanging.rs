//! Untidy takeovers, after which no client may be left waiting, and no dead connection counted.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use lab::{Cluster, Host, INTERFACE, Signal, VIP, Watch, eventually_within};

use super::support::*;

/// As a host firewall that admits nothing which conntrack hasn't seen begin.
const STRICT_FIREWALL: &str = "table inet strict {
    chain output { type filter hook output priority 0; ct state invalid drop; }
    chain input {
        type filter hook input priority 0
        ct state invalid drop
        ct state new tcp flags != syn drop
    }
}";

/// A client behind a router that only packets from the VIP are sent to. Others go astray.
pub fn client_routed_by_source(cluster: &Cluster) -> (Host, Host) {
    let router = cluster.lab.host("router", 1);
    let client = host_behind(&router, "far", 61);
    for node in &cluster.nodes {
        node.host.ip(&format!(
            "rule add from {VIP} to 198.51.100.0/24 table 100
             route add 198.51.100.0/24 via 192.0.2.2
             route add 198.51.100.0/24 via 192.0.2.1 table 100"
        ));
    }
    (client, router)
}

/// Cuts the holder's power, with a strict firewall on every node. `late` is a connection from an
/// address that no node reaches until the first rounds of resets are over.
pub fn assert_resets_get_through(cluster: &Cluster, prompt: &mut [Watch], late: &mut Watch) {
    let holder = cluster.holder();
    for node in others(cluster, holder) {
        node.host.nft(STRICT_FIREWALL);
    }
    let address = late.tcp().local_addr().unwrap().ip();
    cluster
        .client_host
        .drop_incoming(&format!("ip daddr {address}"));
    cluster.nodes[holder].host.cut();
    prompt.iter_mut().for_each(is_reset);
    assert_eq!(late.wait_closed(Duration::from_millis(2600)), None);
    cluster.client_host.open_firewall();
    is_reset(late);
}

#[test]
fn resets_follow_routing_rules_pass_a_strict_firewall_and_wait_for_a_path() {
    let cluster = Cluster::start(3);
    let (far, _router) = client_routed_by_source(&cluster);
    let address = cluster.client_host.add_client_addresses(1)[0];
    let mut late = cluster
        .client()
        .with_source(address)
        .watch(cluster.service)
        .unwrap();
    let mut prompt = [
        far.client().watch(cluster.service).unwrap(),
        idle_watch(&cluster, &cluster.client()),
    ];
    assert_resets_get_through(&cluster, &mut prompt, &mut late);
}

/// A client that has sent its first bytes to a frozen holder, whose kernel has acknowledged them.
fn left_in_backlog(cluster: &Cluster, holder: usize) -> TcpStream {
    cluster.nodes[holder].process().signal(Signal::STOP);
    let client = cluster.client().with_timeout(RESET_LIMIT);
    let mut stream = client.tcp(cluster.service).unwrap();
    stream.write_all(b"\x16").unwrap();
    stream
}

#[track_caller]
fn assert_reset(mut stream: TcpStream) {
    let error = stream.read(&mut [0]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ConnectionReset);
}

#[test]
fn a_frozen_holders_backlog_is_reset_while_it_has_the_vip_or_else_when_it_thaws() {
    let cluster = Cluster::start(3);
    let first = cluster.holder();
    let address = format!("{VIP}/32 dev {INTERFACE}");
    let stream = left_in_backlog(&cluster, first);
    // So that a slow machine can't let the lease run out.
    cluster.nodes[first].host.ip(&format!(
        "address change {address} valid_lft 60 preferred_lft 0"
    ));
    assert_reset(stream);
    cluster.nodes[first].host.cut();

    let second = cluster.successor(first);
    client_learns_of(&cluster, second);
    let stream = left_in_backlog(&cluster, second);
    cluster.nodes[second]
        .host
        .ip(&format!("address delete {address}"));
    cluster.holder_besides(&[first, second]);
    cluster.nodes[second].process().signal(Signal::CONT);
    assert_reset(stream);
}

#[test]
fn a_holder_that_wins_the_vip_back_counts_out_the_clients_that_its_rival_reset() {
    let cluster = Cluster::builder(2)
        .priorities(&[150, 100])
        .yaml("backends: [{name: cp1, address: 192.0.2.11}]")
        .build();
    start_with_holder(&cluster, 0);
    let (holder, near) = (&cluster.nodes[0], cluster.lab.host("near", 51));
    let open = |_| cluster.client().watch(cluster.service).unwrap();
    let mut doomed: Vec<Watch> = (0..10).map(open).collect();
    let mut spared = idle_watch(&cluster, &near.client());

    cluster.lab.partition(&[&holder.host, &near]);
    doomed.iter_mut().for_each(is_reset);
    cluster.lab.heal();
    eventually_within(RESET_LIMIT, "only the live one counts", || {
        holder.status().frontend.connections == 1
    });
    assert!(spared.echoes());
}
