//! Replacing haproxy and keepalived node by node under traffic, and rolling that back.

use std::time::Duration;

use lab::{Cluster, Traffic, eventually, holds_for};

use super::holders::{Holders, Overlap};
use super::site::{Preemption, Site};

const LONGEST_GAP: Duration = Duration::from_secs(1);
/// Longer than a version 2 backup that hears nothing waits before it claims.
const MASTER_DOWN: Duration = Duration::from_secs(4);

/// Client traffic and the VIP's moves, over some steps.
pub struct Observation {
    traffic: Traffic,
    holders: Holders,
}

impl Observation {
    pub fn start(cluster: &Cluster) -> Self {
        Self {
            holders: Holders::watch(cluster),
            traffic: cluster.traffic(),
        }
    }

    /// Asserts that service never stopped for long, and that the VIP took this route.
    #[track_caller]
    pub fn finish(self, route: &[&str]) -> Vec<Overlap> {
        self.traffic.wait_for_success();
        let gap = self.traffic.stop().longest_gap();
        let (order, overlaps) = self.holders.finish();
        println!("route {order:?}, longest gap {gap:?}, overlaps {overlaps:?}");
        assert_eq!(order, route);
        assert!(gap <= LONGEST_GAP, "service stopped for {gap:?}");
        overlaps
    }
}

#[track_caller]
pub fn assert_none(overlaps: &[Overlap]) {
    assert!(overlaps.is_empty(), "two nodes had the VIP: {overlaps:?}");
}

#[track_caller]
pub fn assert_stays(cluster: &Cluster, holder: usize) {
    holds_for(MASTER_DOWN, "the holder stays", || {
        cluster.holders() == [holder]
    });
}

/// The backups first and the holder, cp1, last.
fn migrate(site: &mut Site) {
    for backup in [1, 2] {
        site.replace(backup);
        assert_stays(&site.cluster, 0);
    }
    site.replace(0);
}

/// Only one keepalived runs when the VIP moves, since two of equal priority would both claim it.
fn roll_back(site: &mut Site, [first, second, holder]: [usize; 3]) {
    site.stop_new(first);
    site.start_old(first);
    assert_stays(&site.cluster, holder);
    site.stop_new(second);
    site.stop_new(holder);
    site.start_old(second);
    site.start_old(holder);
}

#[test]
fn static_pods_are_replaced_and_brought_back() {
    let mut site = Site::with_static_pods();
    let observation = Observation::start(&site.cluster);
    migrate(&mut site);
    assert_stays(&site.cluster, 2);
    assert_none(&observation.finish(&["cp1", "cp3"]));

    let observation = Observation::start(&site.cluster);
    roll_back(&mut site, [0, 1, 2]);
    assert_stays(&site.cluster, 0);
    assert_none(&observation.finish(&["cp3", "cp1"]));
}

#[test]
fn a_multicast_set_up_is_replaced_and_brought_back() {
    let mut site = Site::with_multicast(Preemption::Off);
    let observation = Observation::start(&site.cluster);
    migrate(&mut site);
    assert_stays(&site.cluster, 1);
    assert_none(&observation.finish(&["cp1", "cp2"]));

    let observation = Observation::start(&site.cluster);
    roll_back(&mut site, [0, 2, 1]);
    assert_stays(&site.cluster, 0);
    assert_none(&observation.finish(&["cp2", "cp1"]));
}

/// A preempting node adds the VIP unasked, and the holder lets go on hearing that. So those moves
/// overlap in any VRRP, between two keepaliveds too. The replacements themselves still must not.
#[test]
fn with_preemption_only_the_return_to_the_preferred_node_overlaps() {
    let mut site = Site::with_multicast(Preemption::On);
    let finish = |site: &Site, observation: Observation| {
        eventually("cp1 preempts", || site.cluster.holders() == [0]);
        assert_stays(&site.cluster, 0);
        for overlap in observation.finish(&["cp1", "cp2", "cp1"]) {
            let is_brief = overlap.lasted.is_some_and(|time| time < LONGEST_GAP);
            assert!(overlap.newer == "cp1" && is_brief, "{overlap:?}");
        }
    };
    let observation = Observation::start(&site.cluster);
    migrate(&mut site);
    finish(&site, observation);

    let observation = Observation::start(&site.cluster);
    roll_back(&mut site, [1, 2, 0]);
    finish(&site, observation);
}
