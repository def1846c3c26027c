//! The membership's records on their own, with peers that misbehave.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Instant;

use kubeha_lb::config::{MAX_NODES, Node};
use kubeha_lb::model::{MemberRecord, MemberState};
use kubeha_lb::peers::membership::{MAX_REMOVED, Membership};

use super::lan::address;

const VIP: [u8; 4] = [192, 0, 2, 100];

fn started(name: &str, host: usize) -> Membership {
    let me = Node::new(name, address(host));
    Membership::new(Instant::now(), me, vec![VIP.into()], Vec::new())
}

fn record(name: &str, address: IpAddr, version: u64, state: MemberState) -> MemberRecord {
    MemberRecord {
        name: name.into(),
        version,
        state,
        address,
        secondary_address: None,
    }
}

/// Passes all news round until there is none, as the daemons do.
#[track_caller]
fn gossip(nodes: &mut [Membership]) {
    for _ in 0..10 {
        let news = nodes
            .iter_mut()
            .filter_map(|it| it.take_news().then(|| it.records()));
        let news: Vec<_> = news.collect();
        if news.is_empty() {
            return;
        }
        for records in news {
            (nodes.iter_mut()).for_each(|node| node.merge(Instant::now(), records.clone()));
        }
    }
    panic!("the nodes never stop telling each other");
}

#[test]
fn a_flood_of_records_is_bounded_and_dies_down() {
    let mut nodes = [started("a", 0), started("b", 1)];
    for (side, node) in (0..).zip(&mut nodes) {
        let states = [MemberState::Member, MemberState::Forgotten];
        let made_up = |number: u32| {
            let address = Ipv4Addr::from(0xc612_0000 + side * 1000 + number).into();
            record(
                &format!("n{side}-{number}"),
                address,
                number.into(),
                states[number as usize % 2],
            )
        };
        node.merge(Instant::now(), (0..1000).map(made_up).collect());
    }
    gossip(&mut nodes);
    for (node, name) in nodes.iter().zip(["a", "b"]) {
        assert_eq!(node.records().len(), MAX_NODES + MAX_REMOVED);
        assert_eq!(node.members().len(), MAX_NODES);
        assert_eq!(node.members()[0].name, name);
    }
}

#[test]
fn two_hosts_with_one_name_do_not_correct_each_other_for_ever() {
    let mut nodes = [
        started("twin", 0),
        started("twin", 1),
        started("b", 2),
        started("c", 3),
    ];
    nodes[2].on_connected(Instant::now(), "twin", address(0));
    nodes[3].on_connected(Instant::now(), "twin", address(1));
    gossip(&mut nodes);
    let twin_of = |node: &Membership| node.members().pop().unwrap().address.0;
    assert_eq!(nodes.each_ref().map(twin_of), [0, 1, 0, 1].map(address));
}

#[test]
fn a_record_that_no_list_could_hold_is_ignored() {
    let mut node = started("a", 0);
    let member =
        |name, address: &str| record(name, address.parse().unwrap(), 9, MemberState::Member);
    let records = vec![
        member("", "192.0.2.21"),
        member("two words", "192.0.2.22"),
        member("vip", "192.0.2.100"),
        member("loopback", "127.0.0.1"),
        member("group", "224.0.0.18"),
        member("other-family", "2001:db8::1"),
        member("at-our-address", "192.0.2.11"),
        MemberRecord {
            secondary_address: Some(address(5)),
            ..member("one-family", "192.0.2.23")
        },
    ];
    node.merge(Instant::now(), records);
    assert_eq!(node.members(), [Node::new("a", address(0))]);
}

#[test]
fn a_running_node_stays_a_member_even_when_versions_run_out() {
    let mut nodes = [started("a", 0), started("b", 1)];
    nodes[1].on_connected(Instant::now(), "a", address(0));
    let last_word = record("a", address(0), u64::MAX, MemberState::Forgotten);
    nodes[1].merge(Instant::now(), vec![last_word]);
    gossip(&mut nodes);
    assert!(nodes.iter().all(|node| node.members().len() == 2));
}

#[test]
fn a_farewell_counts_only_from_the_members_own_address_and_once_it_has_disconnected() {
    let (mut node, now) = (started("a", 0), Instant::now());
    node.on_connected(now, "b", address(1));
    node.on_disconnected("b");
    node.on_farewell(now, "b", address(2));
    assert_eq!(node.members().len(), 2);

    node.on_connected(now, "b", address(1));
    node.on_farewell(now, "b", address(1));
    assert_eq!(node.members().len(), 2);
    node.on_disconnected("b");
    assert_eq!(node.members().len(), 1);
}
