use kubeha_lb::config::{Balance, Config};
use kubeha_lb::model::Health;
use proptest::prelude::*;

use super::{Pool, seeded};

/// The last backend was down while the clients connected.
fn lopsided(weights: &[u16], clients: u32, adjust: impl FnOnce(&mut Config)) -> Pool {
    let mut pool = Pool::new(weights, adjust);
    pool.reconnects = true;
    pool.set(weights.len() - 1, Health::NotReady);
    pool.open(0..clients);
    pool.set(weights.len() - 1, Health::Ready);
    pool
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn one_rebalance_leaves_each_backend_its_share(
        weights in prop::collection::vec(1..=9_u16, 2..6),
        clients in 0..200_u32,
        sticky: bool,
        balance in prop::sample::select(vec![Balance::RoundRobin, Balance::Source]),
    ) {
        let adjust = |config: &mut Config| (config.sticky.enabled, config.balance) = (sticky, balance);
        let mut pool = lopsided(&weights, clients, adjust);
        let promised = pool.balancer.rebalance(pool.now);
        prop_assert_eq!(pool.run(30).len() as u64, promised);
        let total = f64::from(weights.iter().sum::<u16>());
        for (count, weight) in pool.counts().into_iter().zip(weights) {
            let share = f64::from(clients) * f64::from(weight) / total;
            prop_assert!((count as f64 - share).abs() <= 1.0, "{count} for {share}");
        }
        prop_assert_eq!(pool.balancer.rebalance(pool.now), 0);
    }
}

#[test]
fn a_rebalance_keeps_to_its_rate_and_stops_if_a_backend_fails() {
    let mut pool = lopsided(&[1, 1, 1], 300, |config| config.rebalance.rate = 5);
    assert_eq!(pool.balancer.rebalance(pool.now), 100);
    assert_eq!(pool.run(4).len(), 20);
    pool.set(2, Health::NotReady);
    assert_eq!(pool.run(20), []);
}

#[test]
fn a_rebalance_respects_a_backends_limit() {
    let limit = |config: &mut Config| config.backends[2].max_connections = Some(10);
    let mut pool = lopsided(&[1, 1, 1], 90, limit);
    assert_eq!(pool.balancer.rebalance(pool.now), 10);
    pool.run(5);
    assert_eq!(pool.counts(), [40, 40, 10]);
}

#[test]
fn the_automatic_mode_is_opt_in_patient_and_rests() {
    let mut pool = lopsided(&[1, 1, 1], 90, |_| {});
    assert_eq!(pool.run(600), []);
    pool.reconfigure(|config| config.rebalance.automatic = true);
    assert_eq!(pool.run(14), []);
    pool.run(10);
    assert_eq!(pool.counts(), [30, 30, 30]);

    pool.set(2, Health::Silent);
    pool.run(1);
    pool.set(2, Health::Ready);
    assert_eq!(pool.run(280), []);
    pool.run(30);
    assert_eq!(pool.counts(), [30, 30, 30]);
}

#[test]
fn the_automatic_mode_ignores_a_small_unevenness() {
    let mut pool = lopsided(&[1, 1, 1], 12, |config| config.rebalance.automatic = true);
    assert_eq!(pool.run(600), []);
}
