//! The choices that the balancer makes in advance, for the kernel.

use kubeha_lb::config::Balance;
use kubeha_lb::model::{AdminState, Health};
use kubeha_lb::pool::{BackendId, Method, Offer};

use super::Pool;

fn offer(pool: &Pool) -> Offer {
    pool.balancer.offer(|_| true, pool.now).unwrap()
}

/// Backends are numbered from 1, in the order of their letters.
fn spell(backends: &[BackendId]) -> String {
    backends
        .iter()
        .map(|id| char::from(b'a' + id.0 as u8 - 1))
        .collect()
}

#[test]
fn round_robin_is_one_smooth_turn_and_a_last_resort_keeps_nobody() {
    let mut pool = Pool::new(&[4, 2, 0], |_| {});
    let first = offer(&pool);
    assert_eq!(
        (spell(&first.slots), spell(&first.keepers)),
        ("aba".into(), "abc".into())
    );
    assert_eq!((first.method, first.sticks), (Method::Rotation, true));
    let without_a = pool.balancer.offer(|id| id.0 != 1, pool.now).unwrap();
    assert_eq!(
        (spell(&without_a.slots), spell(&without_a.keepers)),
        ("b".into(), "bc".into())
    );

    pool.set(0, Health::NotReady);
    pool.operate("b", AdminState::Maintenance, None);
    let last_resort = offer(&pool);
    assert_eq!(
        (spell(&last_resort.slots), last_resort.sticks),
        ("a".into(), false)
    );
    assert_eq!(pool.balancer.offer(|_| false, pool.now), None);
}

#[test]
fn hash_slots_follow_the_weights_and_only_a_lost_backends_slots_move() {
    let mut pool = Pool::new(&[2, 1, 1], |config| config.balance = Balance::Source);
    let shares = |slots: &str| ['a', 'b', 'c'].map(|name| slots.matches(name).count());
    let before = spell(&offer(&pool).slots);
    assert_eq!(shares(&before), [256, 128, 128]);
    pool.set(1, Health::Silent);
    let after = spell(&offer(&pool).slots);
    assert_eq!(shares(&after), [341, 0, 171]);
    assert!(
        before
            .chars()
            .zip(after.chars())
            .all(|(old, new)| old == new || old == 'b')
    );
}

#[test]
fn least_connections_counts_those_of_every_node() {
    let mut pool = Pool::new(&[1, 1], |config| config.balance = Balance::LeastConnections);
    pool.balancer
        .count_remote(|name| if name == "a" { 3 } else { 0 });
    assert_eq!(spell(&offer(&pool).slots), "bbbabababa");
}

#[test]
fn each_node_closes_its_share_of_a_rebalance() {
    let mut pool = Pool::new(&[1, 1], |_| {});
    pool.set(1, Health::NotReady);
    pool.open(0..10);
    pool.set(1, Health::Ready);
    pool.balancer
        .count_remote(|name| if name == "a" { 30 } else { 0 });
    assert_eq!(pool.balancer.rebalance(pool.now), 20);
    assert_eq!(pool.run(60).len(), 5);
}
