//! `nodes: auto`: a seeded schedule of hosts that come, go and are parted, and some stories.

use std::time::Duration;

use kubeha_lb::election::Event;
use kubeha_lb::model::Capacity;
use kubeha_lb::peers::membership::EXPIRY;

use super::lan::{Blocked, Bug, Lan, Weather, ms};
use super::schedule::{Check, Outcome};

/// Once faults stop: one holder, and the same members everywhere.
const SETTLED: Duration = ms(15_000);
/// Records pass from node to node at a tick here, and at once in the daemon.
const SPREAD: Duration = ms(2000);

fn lan_of(hosts: usize, seed: u64) -> Lan {
    let mut lan = Lan::new(&vec![100; hosts], seed);
    lan.file.is_auto = true;
    lan
}

fn running(lan: &Lan) -> Vec<usize> {
    lan.all()
        .filter(|&node| lan.nodes[node].is_running())
        .collect()
}

fn part(lan: &mut Lan, side_of: &[u8], firewall: Blocked) {
    for (from, row) in lan.blocked.iter_mut().enumerate() {
        for (to, blocked) in row.iter_mut().enumerate() {
            let everything = side_of[from] != side_of[to];
            *blocked = Blocked {
                everything,
                ..firewall
            };
        }
    }
}

pub fn run(seed: u64, bug: Option<Bug>, trace: bool) -> Outcome {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut lan = lan_of(random.usize(2..=6), random.u64(..));
    (lan.bug, lan.trace, lan.drops_multicast) = (bug, trace, random.bool());
    let firewall = Blocked {
        vrrp: random.u8(..4) == 0,
        ..Blocked::default()
    };
    lan.note(format_args!(
        "{firewall:?}, drops multicast: {}",
        lan.drops_multicast
    ));
    chaos(&mut lan, firewall);

    lan.note(format_args!("calm"));
    lan.weather = Weather::default();
    lan.block_all(firewall);
    for node in lan.all() {
        lan.thaw(node);
        if node == 0 || lan.random.u8(..4) > 0 {
            lan.start(node);
        }
    }
    lan.advance(SETTLED);
    // One that was still stopping has stopped by now.
    if running(&lan).is_empty() {
        lan.start(0);
        lan.advance(SETTLED);
    }
    let (holder, members) = agreement(&lan).map_err(|error| (Check::Settles, error))?;
    let changes = lan.changes.len();
    let outcome = match lan.random.u8(..25) {
        0 => expires(&mut lan, members),
        _ => forgets(&mut lan, holder, members),
    };
    outcome.map_err(|error| (Check::Forgets, error))?;
    match lan.changes[changes..]
        .iter()
        .find(|change| change.1 == holder)
    {
        Some(_) => Err((
            Check::DoesNoHarm,
            format!("holder {holder} changed its role"),
        )),
        None => Ok(()),
    }
}

fn chaos(lan: &mut Lan, firewall: Blocked) {
    let split = |lan: &mut Lan| {
        let sides = lan.random.u8(1..=3);
        let side_of: Vec<u8> = lan.all().map(|_| lan.random.u8(..sides)).collect();
        lan.note(format_args!("sides {side_of:?}"));
        part(lan, &side_of, firewall);
    };
    split(lan);
    for node in lan.all() {
        if lan.random.u8(..3) > 0 {
            lan.start(node);
        }
    }
    for _ in 0..lan.random.usize(..16) {
        let pause = ms(lan.random.u64(..1500));
        lan.advance(pause);
        let (node, other) = (lan.random.usize(lan.all()), lan.random.usize(lan.all()));
        let fault = lan.random.u8(..12);
        lan.note(format_args!(
            "fault {fault} on node {node}, with node {other}"
        ));
        match fault {
            0 => lan.power_off(node),
            1 => lan.kill(node),
            2 => lan.tell(node, Event::Stop),
            3 => lan.freeze(node),
            4 => lan.thaw(node),
            5 => split(lan),
            // The host is built anew, under its old name.
            6 => {
                lan.power_off(node);
                lan.nodes[node].members.stored.clear();
            }
            // An operator may be wrong, and forget a node that is only out of reach.
            7 if lan.nodes[node].is_running() => drop(lan.forget(node, other)),
            8 => lan.weather.loss = lan.random.f64() * 0.5,
            9 => {
                let capacity = lan.random.choice([Capacity::None, Capacity::Ready]);
                lan.set_capacity(node, capacity.expect("there are choices"));
            }
            _ => lan.start(node),
        }
    }
}

/// The one holder, and the members that every running node has.
fn agreement(lan: &Lan) -> Result<(usize, Vec<usize>), String> {
    let (running, holders) = (running(lan), lan.holders());
    let [holder] = holders[..] else {
        return Err(format!("the holders are {holders:?}"));
    };
    let members = lan.members_of(holder);
    for &node in &running {
        let theirs = lan.members_of(node);
        if theirs != members || !members.contains(&node) {
            return Err(format!(
                "node {node} has the members {theirs:?}, and the holder {members:?}"
            ));
        }
    }
    Ok((holder, members))
}

fn has_members(lan: &Lan, expected: &[usize], when: &str) -> Result<(), String> {
    match agreement(lan)? {
        (_, members) if members == expected => Ok(()),
        (_, members) => Err(format!(
            "{when}, the members are {members:?}, not {expected:?}"
        )),
    }
}

/// One backup is forgotten while another is away, which must not bring it back.
fn forgets(lan: &mut Lan, holder: usize, mut members: Vec<usize>) -> Result<(), String> {
    let mut backups = running(lan);
    backups.retain(|node| *node != holder);
    let (Some(leaver), absent) = (backups.pop(), backups.pop()) else {
        return Ok(());
    };
    if lan.forget(holder, leaver).is_ok() {
        return Err(format!("node {leaver} was forgotten while it ran"));
    }
    absent
        .into_iter()
        .chain([leaver])
        .for_each(|node| lan.kill(node));
    lan.advance(SPREAD);
    has_members(lan, &members, "after a stop")?;
    lan.forget(holder, leaver)
        .map_err(|kept| format!("node {leaver} was kept: {kept:?}"))?;
    absent.into_iter().for_each(|node| lan.start(node));
    lan.advance(SPREAD);
    let all = members.clone();
    members.retain(|node| *node != leaver);
    has_members(lan, &members, "after `forget`")?;
    lan.start(leaver);
    lan.advance(SPREAD);
    has_members(lan, &all, "after its return")
}

fn expires(lan: &mut Lan, mut members: Vec<usize>) -> Result<(), String> {
    // The chaos and the calm have used some of the time.
    let margin = ms(90_000);
    lan.advance(EXPIRY - margin);
    has_members(lan, &members, "before the ten minutes")?;
    lan.advance(margin + SPREAD);
    members.retain(|&node| !lan.nodes[node].powered_off);
    has_members(lan, &members, "after ten minutes")
}

/// Cluster API's order: a new host joins, and then an old one is shut down. Nothing forgets it.
#[test]
fn clients_are_served_at_every_moment_while_all_masters_are_replaced() {
    for drops_multicast in [false, true] {
        let mut lan = lan_of(6, 1);
        lan.drops_multicast = drops_multicast;
        (3..6).for_each(|node| lan.start(node));
        lan.advance(SETTLED);
        let serves_throughout = |lan: &mut Lan| {
            for _ in 0..600 {
                lan.advance(ms(5));
                assert!(lan.serves_clients());
            }
            assert_eq!(lan.holders().len(), 1);
        };
        for (new, old) in (0..3).zip((3..6).rev()) {
            lan.start(new);
            serves_throughout(&mut lan);
            lan.tell(old, Event::Stop);
            serves_throughout(&mut lan);
            lan.power_off(old);
        }
        assert_eq!(has_members(&lan, &[0, 1, 2, 3, 4, 5], "at first"), Ok(()));
        lan.advance(EXPIRY + SPREAD);
        assert_eq!(has_members(&lan, &[0, 1, 2], "in the end"), Ok(()));
    }
}

#[test]
fn a_node_that_was_cut_off_for_long_takes_neither_a_member_nor_the_vip_from_the_others() {
    let mut lan = lan_of(4, 1);
    let (cut_off, upgrading) = (3, 0);
    lan.start(1);
    lan.advance(SPREAD);
    lan.all().for_each(|node| lan.start(node));
    lan.advance(SETTLED);
    part(&mut lan, &[0, 0, 0, 1], Blocked::default());
    lan.advance(SETTLED);
    lan.kill(upgrading);
    lan.advance(EXPIRY + SPREAD);
    assert_eq!(lan.members_of(cut_off), [cut_off]);
    assert_eq!(lan.members_of(1), [0, 1, 2]);

    lan.block_all(Blocked::default());
    for _ in 0..1000 {
        lan.advance(ms(5));
        assert!(lan.members_of(1).starts_with(&[0, 1, 2]));
    }
    assert_eq!(agreement(&lan), Ok((1, vec![0, 1, 2, 3])));
}

/// As with a wrong secret. It has the highest address, so rank alone would favour it.
#[test]
fn a_host_that_cannot_join_neither_shares_the_vip_nor_gets_it_before_a_member() {
    for (seed, drops_multicast) in (0..8).zip([false, true].into_iter().cycle()) {
        let (mut lan, outsider) = (lan_of(3, seed), 2);
        lan.drops_multicast = drops_multicast;
        part(&mut lan, &[0, 0, 1], Blocked::default());
        lan.all().for_each(|node| lan.start(node));
        lan.advance(SETTLED);
        assert_eq!(lan.holders(), [1, outsider]);

        lan.block_all(Blocked::default());
        (0..outsider).for_each(|member| lan.blocked[member][outsider].channel = true);
        lan.advance(SPREAD);
        assert_eq!(lan.holders(), [1]);
        let wait = SETTLED + ms(lan.random.u64(..1000));
        lan.advance(wait);
        let changes = lan.changes.len();
        lan.power_off(1);
        lan.advance(SETTLED);
        assert_eq!((lan.holders(), lan.changes.len() - changes), (vec![0], 1));
        assert_eq!(lan.members_of(0), [0, 1]);
    }
}
