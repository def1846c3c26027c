use kubeha_lb::config::Config;
use kubeha_lb::model::{AdminState, Health};
use kubeha_lb::pool::Cause;

use super::Pool;

#[test]
fn every_kind_of_drain_waits_and_then_closes_over_five_seconds() {
    let kinds: [fn(&mut Pool); 5] = [
        |pool| pool.set(0, Health::NotReady),
        |pool| pool.operate("a", AdminState::Drain, None),
        |pool| pool.operate("a", AdminState::Maintenance, None),
        |pool| pool.reconfigure(|config| drop(config.backends.remove(0))),
        |pool| pool.reconfigure(|config| config.backends[0].address.port += 1),
    ];
    for start_drain in kinds {
        let mut pool = Pool::of_three();
        pool.open(0..300);
        start_drain(&mut pool);
        assert_eq!(pool.run(30), []);
        for _ in 0..5 {
            let closed = pool.run(1);
            assert!((15..=25).contains(&closed.len()), "{}", closed.len());
            assert!(closed.iter().all(|cause| *cause == Cause::Drained));
        }
        pool.run(1);
        assert_eq!(pool.open.len(), 200);
    }
}

#[test]
fn the_drain_clock_runs_only_while_another_backend_is_ready() {
    let mut pool = Pool::new(&[1, 1], |_| {});
    pool.open([1]);
    pool.set(0, Health::NotReady);
    pool.run(20);
    pool.set(1, Health::NotReady);
    assert_eq!(pool.run(600), []);
    pool.set(1, Health::Ready);
    assert_eq!(pool.run(10), []);
    assert_eq!(pool.run(6), [Cause::Drained]);
}

#[test]
fn a_recovery_winds_the_drain_clock_back() {
    let mut pool = Pool::of_three();
    pool.open([1]);
    for health in [Health::NotReady, Health::Ready, Health::NotReady] {
        pool.set(0, health);
        assert_eq!(pool.run(29), []);
    }
}

#[test]
fn a_silent_backends_clients_are_reset_once_they_have_somewhere_to_go() {
    let mut pool = Pool::new(&[1, 1], |_| {});
    pool.open([1, 1]);
    pool.set(0, Health::Silent);
    pool.set(1, Health::NotReady);
    assert_eq!(pool.run(600), []);
    pool.set(1, Health::Ready);
    assert_eq!(pool.run(1), [Cause::Silent; 2]);
}

#[test]
fn a_drain_goes_by_the_count_of_connections_and_not_by_who_holds_the_target() {
    let mut pool = Pool::new(&[1, 1], |_| {});
    pool.open([1]);
    let _kept = pool.open[0].1.clone();
    pool.operate("a", AdminState::Drain, None);
    assert!(pool.balancer.step(pool.now).busy);
    pool.close("a");
    assert!(!pool.balancer.step(pool.now).busy);

    pool.open([2]);
    pool.open.clear();
    pool.operate("a", AdminState::Enabled, None);
    pool.operate("b", AdminState::Drain, None);
    assert!(pool.balancer.step(pool.now).busy);
}

#[test]
fn a_backend_that_is_restored_moved_back_or_renamed_keeps_its_connections() {
    let detours: [fn(&mut Config); 3] = [
        |config| drop(config.backends.remove(0)),
        |config| config.backends[0].address.port += 1,
        |config| config.backends[0].name = "z".into(),
    ];
    for detour in detours {
        let mut pool = Pool::of_three();
        pool.open(0..30);
        let backends = pool.config.backends.clone();
        pool.reconfigure(detour);
        assert_eq!(pool.run(20), []);
        pool.close("a");
        pool.reconfigure(|config| config.backends = backends);
        pool.set(0, Health::Ready);
        assert_eq!(pool.run(600), []);
        assert_eq!(pool.counts(), [9, 10, 10]);
        assert_eq!(pool.open([3, 6]), "aa", "its clients still stick to it");

        pool.reconfigure(|config| config.backends[0].name = "z".into());
        assert_eq!(pool.run(600), []);
        pool.operate("z", AdminState::Drain, None);
        assert_eq!(pool.run(36), [Cause::Drained; 11]);
        assert_eq!(pool.counts(), [0, 10, 10]);
    }
}
