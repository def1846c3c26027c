use std::time::Duration;

use kubeha_lb::model::{AdminState, BackendView, CheckReport, Finding, Health, Trouble};
use kubeha_lb::pool::{Cause, Failure, FailureKind, Surroundings};

use super::{Pool, ip};
use crate::balancer::rig::{NAMES, backend_address};

const LARGE: Option<Trouble> = Some(Trouble::DropsLargePackets);
const RESETS: Option<Trouble> = Some(Trouble::ResetsRequests);

impl Pool {
    fn find(&mut self, index: usize, latest: Option<Trouble>, confirmed: Option<Trouble>) {
        let (backend, finding) = (&self.config.backends[index], Finding { latest, confirmed });
        self.balancer.report_trial(backend, finding, self.now);
    }

    /// The names of the ready backends.
    fn ready(&self) -> String {
        let statuses = self.balancer.backend_statuses(self.now).into_iter();
        let ready = statuses.filter(|one| one.health == Health::Ready);
        ready.map(|one| one.name).collect()
    }

    fn troubles(&self) -> Vec<Trouble> {
        let complaints = self.balancer.complaints(self.now);
        complaints.iter().map(|one| one.trouble).collect()
    }

    /// Opens a connection, and fails it if its backend is among `bad`. Returns that backend.
    fn try_once(&mut self, client: u32, bad: &str, kind: FailureKind) -> String {
        let (name, opened) = (self.open([client]), self.now);
        let backend = self.open.last().unwrap().1.id;
        self.close(&name);
        self.now += Duration::from_millis(10);
        let failure = Failure {
            kind,
            opened,
            failed: self.now,
        };
        match bad.contains(&name) {
            true => self.balancer.failed(ip(client), backend, failure, self.now),
            false => self.balancer.served(ip(client), backend),
        }
        name
    }

    fn retry(&mut self, client: u32, times: usize, bad: &str) -> String {
        let attempt = |_| self.try_once(client, bad, FailureKind::Reset);
        (0..times).map(attempt).collect()
    }
}

#[test]
fn a_troubled_backend_is_out_only_while_a_better_one_takes_clients() {
    let mut pool = Pool::new(&[1, 1], |_| {});
    assert_eq!(pool.open(0..2), "ab");
    pool.find(0, RESETS, RESETS);
    assert_eq!(pool.run(40), [Cause::Drained]);
    assert_eq!(pool.open([0]), "b");
    pool.operate("b", AdminState::Drain, None);
    assert_eq!(pool.open([0]), "a");
    pool.operate("b", AdminState::Enabled, None);
    pool.find(1, LARGE, LARGE);
    assert_eq!(pool.ready(), "b", "a milder trouble is better");
    pool.set(1, Health::NotReady);
    assert_eq!(pool.ready(), "a");
}

#[test]
fn backends_that_break_and_mend_together_all_stay_in() {
    let mut pool = Pool::of_three();
    for (latest, confirmed) in [
        (RESETS, None),
        (RESETS, RESETS),
        (None, RESETS),
        (None, None),
    ] {
        for index in 0..3 {
            pool.find(index, latest, confirmed);
            assert_eq!(pool.ready(), "abc");
        }
    }
}

#[test]
fn single_probes_do_not_bring_a_backend_back() {
    let mut pool = Pool::new(&[1, 1], |_| {});
    pool.find(0, RESETS, RESETS);
    pool.find(0, None, RESETS);
    pool.find(1, RESETS, None);
    assert_eq!(pool.ready(), "b");
}

/// The ready backends on the node of `a`, if large packets are lost on `lost`, as in "ab" for those
/// from a's node to b.
fn ready_with_losses(lost: &str, steers: bool) -> String {
    let mut pool = Pool::of_three();
    let own = &pool.config.backends[0];
    let report = CheckReport {
        address: own.address.socket_addr(),
        health: Health::Ready,
        is_local: true,
        ..CheckReport::default()
    };
    pool.balancer.report(own, report, pool.now);
    let is_lost = |from: usize, to: usize| lost.contains(&[NAMES[from], NAMES[to]].concat());
    let peer = |from: usize| {
        let view = |to: usize| BackendView {
            health: Health::Ready,
            doubts_large_packets: is_lost(from, to),
            loses_large_packets: is_lost(from, to),
            ..BackendView::default()
        };
        let views = (0..3).map(|to| (NAMES[to].to_owned(), view(to)));
        (backend_address(from).ip(), views.collect())
    };
    let peers = (1..3).map(peer).collect();
    pool.balancer
        .set_surroundings(Surroundings { peers, steers }, pool.now);
    let mut was_out = [false; 3];
    for confirmed in [None, LARGE] {
        for to in (1..3).filter(|to| is_lost(0, *to)) {
            pool.find(to, LARGE, confirmed);
            was_out[to] |= !pool.ready().contains(NAMES[to]);
        }
    }
    let came_back = (1..3).any(|to| was_out[to] && pool.ready().contains(NAMES[to]));
    assert!(!came_back, "{lost}");
    pool.ready()
}

#[test]
fn the_trials_of_all_nodes_show_whose_link_is_narrow() {
    for (lost, relayed, direct) in [
        ("ab cb", "ac", "ac"),
        ("ba bc", "ac", "ac"),
        ("bc", "abc", "abc"),
        ("ab ac", "a", "bc"),
        ("ba ca", "abc", "bc"),
        ("ab ac ba ca", "a", "bc"),
        ("ab cb ac bc", "a", "a"),
        ("ba ca ac bc", "ab", "b"),
    ] {
        let ready = [false, true].map(|steers| ready_with_losses(lost, steers));
        assert_eq!(ready, [relayed, direct], "{lost}");
    }
}

#[test]
fn a_client_finds_the_one_backend_that_serves_it_with_or_without_stickiness() {
    for (is_sticky, client) in [true, false]
        .into_iter()
        .flat_map(|on| (0..8).map(move |n| (on, n)))
    {
        let mut pool = Pool::new(&[1, 1, 1], |config| config.sticky.enabled = is_sticky);
        pool.retry(client, 10, "ab");
        assert_eq!(pool.retry(client, 5, "ab"), "ccccc");
        assert_eq!(pool.ready(), "abc");
    }
}

#[test]
fn resets_count_only_in_a_row_and_one_after_the_other() {
    let mut pool = Pool::of_three();
    for bad in ["a", "a", "", "a", "a", ""] {
        assert_eq!(pool.retry(0, 1, bad), "a");
    }
    let together = Failure {
        kind: FailureKind::Reset,
        opened: pool.now,
        failed: pool.now + Duration::from_secs(1),
    };
    let backend = pool.balancer.targets()[0].id;
    (0..9).for_each(|_| pool.balancer.failed(ip(0), backend, together, pool.now));
    assert_eq!(pool.open([0]), "a");
}

#[test]
fn small_replies_between_two_stalls_do_not_keep_a_client() {
    let mut pool = Pool::new(&[1, 1], |_| {});
    let backends = ["a", "", "a", ""].map(|bad| pool.try_once(0, bad, FailureKind::Stall));
    assert_eq!(backends.concat(), "aaab");
}

#[test]
fn stalls_that_were_only_delays_move_nobody() {
    let mut pool = Pool::new(&[1, 1], |_| {});
    let backend = pool.balancer.targets()[0].id;
    for _ in 0..5 {
        assert_eq!(pool.try_once(0, "a", FailureKind::Stall), "a");
        pool.balancer.recovered(ip(0), backend);
    }
}

#[test]
fn only_clients_that_are_served_elsewhere_raise_the_alarm() {
    let mut pool = Pool::of_three();
    for client in 0..50 {
        pool.retry(client, 20, "abc");
    }
    pool.run(3);
    assert_eq!(pool.troubles(), []);

    let mut pool = Pool::new(&[1, 1], |_| {});
    assert_eq!(pool.open(0..4), "abab");
    for (client, expected) in [(0, &[][..]), (2, &[Trouble::ResetsClients])] {
        assert_eq!(pool.retry(client, 4, "a"), "aaab");
        pool.run(3);
        assert_eq!(pool.troubles(), expected);
    }
    pool.run(300);
    assert_eq!(pool.troubles(), []);
}
