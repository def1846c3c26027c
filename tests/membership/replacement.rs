//! Masters are replaced as Cluster API does it: a new host joins, and then an old one is deleted.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use kubeha_lb::model::{Forwarding, Health};
use lab::{Cluster, Node, eventually};

use super::support::*;
use crate::failover::support::transitions;

/// For a machine that is busy with other tests. The test prints what it measured.
const LONGEST_GAP: Duration = Duration::from_secs(2);

/// Returns the longest time for which the number of holders was not one.
fn watch_holders(cluster: &Cluster, is_over: &AtomicBool) -> Duration {
    let (mut longest, mut wrong_since) = (Duration::ZERO, None);
    while !is_over.load(Ordering::Relaxed) {
        if cluster.holders().len() == 1 {
            wrong_since = None;
        } else {
            longest = longest.max(wrong_since.get_or_insert_with(Instant::now).elapsed());
        }
        thread::sleep(Duration::from_millis(10));
    }
    longest
}

/// Ends the watch even if the test fails.
struct Over<'a>(&'a AtomicBool);

impl Drop for Over<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// The apiserver is unready for a while before it ends, as with `--shutdown-delay-duration`.
fn shut_down(old: &Node, others: &[&Node]) {
    old.apiserver().set_ready(false);
    for node in others.iter().chain([&old]) {
        eventually("the old apiserver is taken out", || {
            thread::sleep(Duration::from_millis(50));
            let mut backends = node.status().backends.into_iter();
            backends.any(|it| it.name == old.name() && it.health != Health::Ready)
        });
    }
    assert!(old.process().stop().success());
    old.apiserver().kill();
    old.host.cut();
}

fn replace_all_three(forwarding: Forwarding) {
    let settings = format!("{{forwarding: {forwarding}, sticky: {{enabled: false}}}}");
    let mut cluster = start(Cluster::builder(3).yaml(&settings));
    // With lower addresses than the old hosts, so that each of those holds the VIP in its turn.
    for number in 4..=6 {
        let new = new_host(&cluster, &format!("cp{number}"), number);
        cluster.nodes.push(new);
    }
    let (old, new) = cluster.nodes.split_at(3);
    let mut running: Vec<&Node> = old.iter().collect();
    let uses_its_path = |node: &&Node| node.status().forwarding.path == forwarding;
    eventually("the path is in use", || running.iter().all(uses_its_path));

    let (traffic, is_over) = (cluster.traffic(), AtomicBool::new(false));
    let without_one_holder = thread::scope(|scope| {
        let watcher = scope.spawn(|| watch_holders(&cluster, &is_over));
        let over = Over(&is_over);
        for joiner in new {
            joiner.start();
            running.push(joiner);
            meet(&running);
            let leaver = &old[cluster.holder()];
            running.retain(|node| node.name() != leaver.name());
            shut_down(leaver, &running);
            eventually("the old host can be forgotten", || {
                joiner.cli(&["forget", leaver.name()]).succeeded()
            });
            meet(&running);
        }
        drop(over);
        watcher.join().unwrap()
    });
    eventually("the path is in use", || running.iter().all(uses_its_path));
    traffic.wait_for_success();
    let report = traffic.stop();
    let (gap, failed) = (report.longest_gap(), report.failures().len());
    println!(
        "{forwarding}: longest gap {gap:.0?}, {failed} of {} requests failed, longest time \
         without exactly one holder {without_one_holder:.0?}",
        report.attempts.len()
    );
    assert!(gap < LONGEST_GAP && without_one_holder < LONGEST_GAP);
    // A move may reset what the old holder was relaying, but somebody must always listen.
    assert_eq!(report.refusals(), 0);

    new.iter().for_each(becomes_healthy);
    cluster.nodes.drain(..3);
    assert_eq!(transitions(&cluster).iter().sum::<u64>(), 1);
    assert_eq!(cluster.status(0).reload.reloads, 0);
}

#[test]
fn all_three_masters_are_replaced_under_relayed_traffic() {
    replace_all_three(Forwarding::Relay);
}

#[test]
fn all_three_masters_are_replaced_under_direct_traffic() {
    replace_all_three(Forwarding::Direct);
}

#[test]
fn a_new_host_takes_the_place_of_one_whose_name_or_address_it_has() {
    let cluster = start(Cluster::builder(3));
    let [cp1, cp2, cp3] = &cluster.nodes[..] else {
        unreachable!()
    };
    cp2.process().stop();
    let heir = new_host(&cluster, "heir", 22);
    set_host_name(&heir, "cp2");
    heir.start();

    cp3.process().stop();
    std::fs::remove_dir_all(cp3.host.state_directory()).unwrap();
    set_host_name(cp3, "cp4");
    cp3.start();

    for node in [cp1, &heir, cp3] {
        have_members(&[node], &["cp1", "cp2", "cp4"]);
        eventually("the backends are at the present addresses", || {
            let addresses = node.status().backends.into_iter().map(|it| it.address);
            addresses.eq(["192.0.2.11:6443", "192.0.2.22:6443", "192.0.2.13:6443"])
        });
    }
}

#[test]
fn a_dual_stack_cluster_forwards_both_families_directly() {
    let settings = "{vip: [192.0.2.100, '2001:db8::100'], forwarding: direct}";
    let cluster = start(Cluster::builder(2).yaml(settings));
    cluster.nodes.iter().for_each(becomes_healthy);
    for vip in [lab::VIP, lab::VIP6] {
        eventually(&format!("a client of {vip} is served directly"), || {
            let mut watch = cluster.client().watch((vip, 8443).into()).unwrap();
            let moved = cluster.nodes[cluster.holder()].cli(&["step-down"]);
            moved.succeeded()
                && watch.wait_closed(Duration::from_millis(300)).is_none()
                && watch.echoes()
        });
    }
}
