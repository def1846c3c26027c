//! Something starts to drop steered packets: clients get the relay, and the operator an alarm.

use std::thread::sleep;
use std::time::Instant;

use kubeha_lb::model::{AlarmKind, Forwarding, PathCause};
use lab::{Cluster, eventually, holds_for};

use super::support::*;
use crate::failover::support::{alarm, wait_for_alarm};

/// Goes through a block and its repair. `is_cut` picks the open connections that it breaks.
fn block_and_repair(
    cluster: &Cluster,
    block: impl Fn(),
    repair: impl Fn(),
    cause: &str,
    is_cut: Option<&dyn Fn(&Member) -> bool>,
) {
    let holder = &cluster.nodes[cluster.holder()];
    let mut crowd = Crowd::gather(cluster);
    let traffic = crowd.traffic();
    block();
    let blocked = Instant::now();
    wait_until_relaying(holder, PathCause::Blocked);
    let noticed = Instant::now();
    let message = wait_for_alarm(holder, AlarmKind::DirectUnavailable);
    assert!(message.contains(cause), "{message}");
    if let Some(is_cut) = is_cut {
        crowd.expect_resets(is_cut);
    }
    holds_for(ms(7000), "it keeps relaying", || {
        sleep(ms(200));
        holder.status().forwarding.path == Forwarding::Relay
    });
    crowd.assert_all_survive("the block");

    repair();
    let repaired = Instant::now();
    cluster.nodes.iter().for_each(wait_until_direct);
    println!(
        "relay after {:.2?}; direct after {:.2?}",
        noticed - blocked,
        repaired.elapsed()
    );
    eventually("the alarm ends", || {
        alarm(holder, AlarmKind::DirectUnavailable).is_none()
    });
    assert_none_failed_since(&traffic.stop(), noticed + ms(1000));
}

fn is_steered_away(cluster: &Cluster) -> impl Fn(&Member) -> bool {
    let holder = cluster.nodes[cluster.holder()].name();
    move |one| one.node.is_none() && one.watch.backend != holder
}

#[test]
fn a_switch_filters_source_addresses() {
    let cluster = start(direct(3));
    let rules: String = cluster
        .nodes
        .iter()
        .map(|node| {
            let (port, own) = (node.host.port(), node.host.address());
            format!(
                "add rule bridge guard forward iifname {port} ip saddr != {{ {own}, 192.0.2.100 }} \
             drop\n"
            )
        })
        .collect();
    let block = || {
        drop(cluster.lab.nft(&format!(
            "add table bridge guard\nadd chain bridge guard forward {{ type filter hook forward \
         priority filter; }}\n{rules}"
        )))
    };
    let repair = || drop(cluster.lab.nft("delete table bridge guard"));
    block_and_repair(
        &cluster,
        block,
        repair,
        "filter source addresses",
        Some(&is_steered_away(&cluster)),
    );
}

#[test]
fn a_switch_lets_only_the_holder_send_from_the_vip() {
    let cluster = start(direct(2).ipv6());
    let backup = &cluster.nodes[1 - cluster.holder()].host;
    let block = || {
        drop(cluster.lab.nft(&format!(
        "table bridge guard {{ chain forward {{ type filter hook forward priority filter; iifname {} \
         ip6 saddr {} drop; }}; }}",
        backup.port(),
        cluster.service.ip()
    )))
    };
    let repair = || drop(cluster.lab.nft("delete table bridge guard"));
    block_and_repair(
        &cluster,
        block,
        repair,
        "filter source addresses",
        Some(&is_steered_away(&cluster)),
    );
}

#[test]
fn the_holders_output_firewall_drops_untracked_packets() {
    let cluster = start(direct(3));
    let host = &cluster.nodes[cluster.holder()].host;
    let rules = "table inet firewall { chain output { type filter hook output priority 0; oif != lo ip \
         daddr 192.0.2.100 ct state untracked drop; }; }";
    block_and_repair(
        &cluster,
        || drop(host.nft(rules)),
        || host.open_firewall(),
        "untracked packets",
        Some(&is_steered_away(&cluster)),
    );
}

#[test]
fn a_rule_that_drops_only_probes_costs_no_open_connection() {
    let cluster = start(direct(2));
    let rules = "table inet firewall { chain early { type filter hook prerouting priority raw; iif != \
         lo fib saddr . iif oif missing drop; }; }";
    let block = || {
        cluster
            .nodes
            .iter()
            .for_each(|node| drop(node.host.nft(rules)))
    };
    let repair = || {
        cluster
            .nodes
            .iter()
            .for_each(|node| node.host.open_firewall())
    };
    block_and_repair(&cluster, block, repair, "raw table", None);
}

#[test]
fn a_node_that_can_track_no_new_connection_keeps_its_open_ones() {
    let cluster = start(direct(2).yaml("healthCheck: {fall: 1000}"));
    let mut crowd = Crowd::gather(&cluster);
    // As a full conntrack table does, whose size is not a namespace's to set.
    let rules = "table inet firewall { chain early { type filter hook prerouting priority -199; iif != \
         lo meta l4proto tcp ct state new drop; }; }";
    cluster.nodes[1 - cluster.holder()].host.nft(rules);
    sleep(ms(3000));
    crowd.assert_all_survive("the full table");
}

const NOT_MASTERS: &str = "tcp dport 6443 ip saddr != 192.0.2.11-192.0.2.13";

#[test]
fn a_firewall_opens_the_apiservers_port_only_to_the_masters() {
    let cluster = start(direct(3));
    let block = || {
        cluster
            .nodes
            .iter()
            .for_each(|node| node.host.drop_incoming(NOT_MASTERS))
    };
    let repair = || {
        cluster
            .nodes
            .iter()
            .for_each(|node| node.host.open_firewall())
    };
    block_and_repair(
        &cluster,
        block,
        repair,
        "port 6443",
        Some(&|one| one.node.is_none()),
    );
}

#[test]
fn such_a_firewall_on_the_holder_alone_that_spares_open_connections_costs_none_of_them() {
    let cluster = start(direct(3));
    let host = &cluster.nodes[cluster.holder()].host;
    let rules = format!(
        "table inet firewall {{ chain input {{ type filter hook input priority 0; {NOT_MASTERS} \
         ct state new reject with tcp reset; }}; }}"
    );
    block_and_repair(
        &cluster,
        || drop(host.nft(&rules)),
        || host.open_firewall(),
        "port 6443",
        None,
    );
}
