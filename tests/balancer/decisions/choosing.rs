use std::time::Duration;

use kubeha_lb::config::{Balance, Config, Period};
use kubeha_lb::model::{AdminState, Capacity, Health, StickEntry};
use kubeha_lb::pool::{Choice, Client};
use proptest::prelude::*;

use super::{Pool, ip, seeded};
use crate::balancer::rig::tally;

fn unstuck(balance: Balance) -> impl Fn(&mut Config) {
    move |config| (config.balance, config.sticky.enabled) = (balance, false)
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn weights_are_honoured_exactly_in_each_cycle(
        weights in prop::collection::vec(0..=20_u16, 1..8),
        balance in prop::sample::select(vec![Balance::RoundRobin, Balance::LeastConnections]),
        cycles in 1..4_u16,
    ) {
        let mut pool = Pool::new(&weights, |config| config.balance = balance);
        pool.open(0..u32::from(weights.iter().sum::<u16>() * cycles));
        let expected: Vec<u64> = weights.iter().map(|weight| (weight * cycles).into()).collect();
        prop_assert_eq!(pool.counts(), expected);
    }
}

#[test]
fn a_heavy_backends_turns_are_spread_out() {
    assert_eq!(Pool::new(&[4, 2, 1], |_| {}).open(0..7), "abacaba");
}

#[test]
fn least_connections_refills_the_emptiest() {
    let mut pool = Pool::new(&[1, 1, 1], unstuck(Balance::LeastConnections));
    pool.open(0..9);
    pool.close("b");
    pool.close("b");
    assert_eq!(pool.open(0..2), "bb");
}

#[test]
fn source_hashing_follows_weights_and_moves_only_a_lost_backends_clients() {
    let mut pool = Pool::new(&[1, 2, 3], unstuck(Balance::Source));
    let before = pool.open(0..6000);
    for (count, expected) in tally(&before).into_iter().zip([1000, 2000, 3000]) {
        assert!(count.abs_diff(expected) < 150, "{count} for {expected}");
    }
    pool.set(1, Health::NotReady);
    let after = pool.open(0..6000);
    let mut pairs = before.chars().zip(after.chars());
    assert!(pairs.all(|(old, new)| (old == new) == (old != 'b')));
}

#[test]
fn a_client_moves_when_its_backend_fails_and_does_not_move_back() {
    let mut pool = Pool::of_three();
    assert_eq!(pool.open([1, 2, 3, 1]), "abca");
    pool.set(0, Health::NotReady);
    assert_eq!(pool.open([1]), "b");
    pool.set(0, Health::Ready);
    assert_eq!(pool.open([1, 2, 3]), "bbc");
}

#[test]
fn stickiness_lasts_from_the_last_connection() {
    let mut pool = Pool::of_three();
    for (minutes, backend) in [(0, "a"), (29, "a"), (29, "a"), (31, "b")] {
        pool.now += Duration::from_secs(minutes * 60);
        assert_eq!(pool.open([1]), backend);
    }
}

#[test]
fn a_backup_serves_only_while_no_primary_is_ready() {
    let mut pool = Pool::new(&[1, 1], |config| config.backends[1].backup = true);
    assert_eq!(pool.open(0..2), "aa");
    pool.set(0, Health::NotReady);
    assert_eq!(pool.open(0..2), "bb");
    pool.set(0, Health::Ready);
    assert_eq!(pool.open(0..2), "aa");
}

#[test]
fn with_nothing_ready_those_that_answer_are_tried_first() {
    let mut pool = Pool::of_three();
    pool.report(0, Health::Silent, false);
    pool.report(1, Health::NotReady, false);
    pool.report(2, Health::NotReady, true);
    assert_eq!(pool.balancer.capacity(), Some(Capacity::Answering));
    let (mut tried, mut order) = (Vec::new(), String::new());
    let client = Client::Regular(ip(1));
    while let Choice::Backend(next) = pool.balancer.choose_another(client, &tried, None, pool.now) {
        tried.push(next.id);
        order += &next.name;
    }
    assert_eq!(order, "cba");
}

#[test]
fn a_sick_spell_of_every_backend_scrambles_no_client() {
    let mut pool = Pool::of_three();
    pool.open(0..3);
    (0..3).for_each(|index| pool.set(index, Health::NotReady));
    assert_eq!(pool.open([2, 1, 0]), "cba");
    (0..3).for_each(|index| pool.set(index, Health::Ready));
    assert_eq!(pool.open([2, 1, 0]), "cba");
}

#[test]
fn an_unready_backend_is_no_rival_for_a_slow_ready_one() {
    let mut pool = Pool::new(&[1, 1], |_| {});
    pool.set(1, Health::NotReady);
    pool.open([1]);
    let (client, slow) = (Client::Regular(ip(1)), pool.open[0].1.id);
    let rival = pool
        .balancer
        .choose_another(client, &[slow], Some(slow), pool.now);
    assert!(matches!(rival, Choice::Nothing));
    let last_resort = pool
        .balancer
        .choose_another(client, &[slow], None, pool.now);
    assert!(matches!(last_resort, Choice::Backend(target) if target.name == "b"));
}

#[test]
fn a_drained_backend_is_a_last_resort_and_one_in_maintenance_is_none() {
    let mut pool = Pool::new(&[1, 1], |_| {});
    pool.operate("a", AdminState::Drain, None);
    assert_eq!(pool.open(0..2), "bb");
    pool.operate("b", AdminState::Maintenance, None);
    assert_eq!(pool.open(0..2), "aa");
    pool.operate("a", AdminState::Maintenance, None);
    assert_eq!(pool.open(0..1), "!");
}

#[test]
fn weight_zero_keeps_stuck_clients_and_gets_no_new_ones() {
    let mut pool = Pool::new(&[1, 1], |_| {});
    pool.open([1]);
    pool.operate("a", AdminState::Enabled, Some(0));
    assert_eq!(pool.open([1, 2, 3]), "abb");
}

#[test]
fn a_full_backend_lends_its_client_out_and_a_full_pool_spares_the_backup() {
    let mut pool = Pool::new(&[1, 1, 1], |config| {
        config.backends[0].max_connections = Some(1);
        config.backends[1].max_connections = Some(1);
        config.backends[2].backup = true;
    });
    assert_eq!(pool.open([1, 1, 1]), "ab.");
    pool.close("a");
    pool.close("b");
    assert_eq!(pool.open([1]), "a");
}

#[test]
fn slow_start_ramps_after_a_recovery_and_not_at_the_start() {
    let mut pool = Pool::new(&[1, 1], |config| {
        config.slow_start = Period::from_secs(60);
        config.sticky.enabled = false;
    });
    assert_eq!(pool.open(0..4), "abab");
    pool.set(1, Health::NotReady);
    pool.set(1, Health::Ready);
    for (seconds, share) in [(0, 3), (30, 100), (30, 150)] {
        pool.now += Duration::from_secs(seconds);
        assert!(tally(&pool.open(0..300))[1].abs_diff(share) <= 1, "{share}");
    }
}

#[test]
fn a_reload_keeps_clients_with_their_backends_name() {
    let mut pool = Pool::of_three();
    pool.open(0..3);
    pool.reconfigure(|config| {
        config.backends.reverse();
        config.backends[0].address.port += 1;
        config.sticky.size = 10;
    });
    assert_eq!(pool.open([2, 0, 1]), "cab");
}

#[test]
fn a_peers_entry_is_taken_unless_ours_is_newer() {
    let mut pool = Pool::of_three();
    pool.open([1]);
    for (client, backend, expires_in_ms) in [(1, "c", 60_000), (2, "c", u64::MAX), (3, "x", 9000)] {
        let entry = StickEntry {
            client: ip(client),
            backend: backend.into(),
            expires_in_ms,
        };
        pool.balancer.learn(&entry, pool.now);
    }
    assert_eq!(pool.open([1, 2, 3]), "acb");
}

#[test]
fn a_client_waits_for_a_host_names_first_lookup() {
    let mut pool = Pool::new(&[1], |_| {});
    pool.reconfigure(|config| config.backends[0].address = "api.test".parse().unwrap());
    assert_eq!(pool.open([1]), ".");
    pool.report(0, Health::NotReady, false);
    assert_eq!(pool.open([1]), "!");
}
