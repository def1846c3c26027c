//! Odd packets, none of which may reset a live connection.

use std::io::{ErrorKind, Read, Write};
use std::thread::{self, sleep};

use kubeha_lb::net::{Segment, SegmentSender};
use lab::{eventually, holds_for};
use pnet_packet::tcp::TcpFlags::{ACK, FIN, RST, SYN};

use super::support::*;
use crate::failover::support::RESET_LIMIT;

#[test]
fn packets_that_are_out_of_the_window_harm_nothing() {
    let cluster = start(direct(3));
    let mut crowd = Crowd::gather(&cluster);
    let sender = cluster
        .client_host
        .run(|| SegmentSender::open(None))
        .unwrap();
    let sources: Vec<_> = crowd.members[..30]
        .iter()
        .map(|one| one.watch.tcp().local_addr().unwrap())
        .collect();
    // Long enough for the holder to look into them and ask its peers.
    for _ in 0..6 {
        for (source, flags) in sources
            .iter()
            .flat_map(|source| [ACK, ACK | FIN, RST, SYN, SYN | ACK].map(|flags| (*source, flags)))
        {
            sender
                .send(Segment {
                    flags,
                    ttl: 64,
                    ..Segment::stray_syn_ack(source, cluster.service)
                })
                .unwrap();
        }
        sleep(ms(300));
    }
    crowd.assert_all_survive("stray packets");
    assert_eq!(direct_connections(&cluster.nodes), 33);
}

#[test]
fn a_repeated_syn_gets_the_same_owner() {
    for balance in ["round-robin", "least-connections"] {
        let cluster =
            start(direct(3).yaml(&format!("sticky: {{enabled: false}}\nbalance: {balance}")));
        cluster
            .client_host
            .drop_incoming("tcp flags syn,ack / syn,ack");
        let mut watches: Vec<_> = thread::scope(|scope| {
            let opening: Vec<_> = (0..30)
                .map(|_| scope.spawn(|| cluster.client().watch(cluster.service)))
                .collect();
            // Each SYN has been repeated by then, and its first owner goes on repeating its answer.
            sleep(ms(1500));
            cluster.client_host.open_firewall();
            opening
                .into_iter()
                .map(|one| one.join().unwrap().unwrap())
                .collect()
        });
        assert_eq!(tally(watches.iter().map(|one| &one.backend)).len(), 3);
        let half_open = |node: &lab::Node| {
            node.host
                .exec("ss", &["-Htn", "state", "syn-recv", "dst", "192.0.2.50"])
        };
        assert_eq!(cluster.nodes.iter().map(half_open).collect::<String>(), "");
        holds_for(ms(2000), "each echoes", || {
            watches.iter_mut().all(lab::Watch::echoes)
        });
    }
}

#[test]
fn clients_with_a_small_ttl_are_steered_like_any_other() {
    let cluster = start(direct(3));
    let clients = remote_clients(&cluster, 9);
    let mut watches = Vec::new();
    for (ttl, three) in (1..).zip(clients.chunks(3)) {
        cluster
            .client_host
            .sysctl("ipv4/ip_default_ttl", &format!("{ttl}"));
        let opened: Vec<_> = three
            .iter()
            .map(|client| client.watch(cluster.service).unwrap())
            .collect();
        assert_eq!(
            tally(opened.iter().map(|one| &one.backend)).len(),
            3,
            "TTL {ttl}"
        );
        watches.extend(opened);
    }
    cluster.client_host.sysctl("ipv4/ip_default_ttl", "1");
    move_vip(&cluster);
    assert!(watches.iter_mut().all(lab::Watch::echoes));
}

#[test]
fn no_packet_mark_is_taken_from_the_network_plugin() {
    let cluster = direct(2).build();
    let rules = "table inet plugin {
        chain early { type filter hook prerouting priority raw; meta mark set 0xffff4f00; }
        chain input { type filter hook input priority 0; meta mark != 0xffff4f00 drop; }
    }";
    cluster
        .nodes
        .iter()
        .for_each(|node| drop(node.host.nft(rules)));
    let cluster = start_built(cluster);
    Crowd::gather(&cluster).assert_all_survive("marking");
}

#[test]
fn a_connection_that_every_node_denies_is_reset() {
    let cluster = start(direct(3));
    let mut crowd = Crowd::gather(&cluster);
    let owner = &cluster.nodes[(cluster.holder() + 1) % 3];
    owner.host.exec("conntrack", &["-F"]);
    let index = cluster.index_of(owner.name());
    crowd.expect_resets(|one| {
        one.node
            .map_or(one.watch.backend == owner.name(), |node| node == index)
    });
    crowd.assert_all_survive("the flush");
    eventually("the rest is counted", || {
        direct_connections(&cluster.nodes) == crowd.members.len() as u64
    });
}

#[test]
fn a_connection_is_not_reset_while_a_node_that_may_have_it_cannot_be_asked() {
    let cluster = start(direct(3));
    let holder = cluster.holder();
    let down = &cluster.nodes[(holder + 1) % 3];
    down.process().kill();
    // Nobody is told of these, and those that the node gets are found only by searching.
    let clients = remote_clients(&cluster, 6);
    let mut watches: Vec<_> = clients
        .iter()
        .map(|client| client.watch(cluster.service).unwrap())
        .collect();
    assert!(watches.iter().any(|one| one.backend == down.name()));
    let successor = cluster.nodes[(holder + 2) % 3].name();
    cluster.nodes[holder]
        .cli(&["step-down", "--to", successor])
        .success();
    holds_for(ms(3000), "each echoes", || {
        watches.iter_mut().all(lab::Watch::echoes)
    });
}

#[test]
fn ports_that_are_used_again_at_once_reach_their_new_owners() {
    let cluster = start(direct(3).yaml("sticky: {enabled: false}\nbalance: least-connections"));
    cluster
        .client_host
        .sysctl("ipv4/ip_local_port_range", "40000 40007");
    let _uneven = cluster.client().watch(cluster.service).unwrap();
    for round in 0..200 {
        if round % 50 == 49 {
            move_vip(&cluster);
        }
        // The server closes first, and so keeps the TIME_WAIT.
        let mut tcp = cluster.client().tcp(cluster.service).unwrap();
        tcp.write_all(b"not TLS").unwrap();
        let end = tcp.read_to_end(&mut Vec::new());
        assert!(end.is_ok(), "round {round}: {end:?}");
    }
}

#[test]
fn a_former_owners_stale_entry_does_not_reset_a_new_connection_between_the_same_ports() {
    let cluster = start(direct(3).yaml("sticky: {enabled: false}\nbalance: least-connections"));
    cluster
        .client_host
        .sysctl("ipv4/ip_local_port_range", "40000 40001");
    let holder = cluster.holder();
    for (index, node) in cluster.nodes.iter().enumerate() {
        // Calico sets it. The rules must cope without their daemon.
        node.host
            .sysctl("netfilter/nf_conntrack_tcp_be_liberal", "1");
        if index != holder {
            node.process().signal(lab::Signal::STOP);
        }
    }
    let mut owners = Vec::new();
    for round in 0..30 {
        let mut watch = cluster.client().watch(cluster.service).unwrap();
        assert!(watch.echoes(), "round {round}");
        socket2::SockRef::from(watch.tcp())
            .set_linger(Some(ms(0)))
            .unwrap();
        owners.push(watch.backend.clone());
    }
    assert_eq!(tally(&owners).len(), 3);
}

#[test]
fn a_relayed_connection_of_a_dead_holder_is_still_reset() {
    let cluster = start(direct(3));
    configure_all(&cluster, "timeouts: {idle: 1h}");
    let mut relayed = cluster.client().watch(cluster.service).unwrap();
    configure_all(&cluster, "timeouts: {idle: null}");
    let holder = settle(&cluster);
    assert!(relayed.echoes());
    let own = cluster.nodes[holder].host.address();
    assert!(apiserver_sees(&cluster.nodes[cluster.index_of(&relayed.backend)]).contains(&own));
    cluster.nodes[holder].host.cut();
    assert_eq!(
        relayed.wait_closed(RESET_LIMIT),
        Some(ErrorKind::ConnectionReset)
    );
}
