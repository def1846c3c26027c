//! What a client with one idle watch and a new connection every 20 ms sees of each failure.

use std::time::{Duration, Instant};

use lab::{Cluster, Report, Signal, Traffic, Watch};

use super::support::*;

/// Half of what the usual haproxy and keepalived set-up needs, and several times what we do.
const LONGEST_GAP: Duration = Duration::from_millis(1800);

pub struct Scene {
    pub watch: Watch,
    pub traffic: Traffic,
    pub holder: usize,
    /// The node whose apiserver the client is stuck to. It is not the holder.
    pub backend: usize,
    pub cluster: Cluster,
}

impl Scene {
    pub fn new(cluster: Cluster) -> Self {
        let holder = cluster.holder();
        let client = cluster.client_not_stuck_to(holder);
        let traffic = Traffic::start(client.clone(), cluster.service);
        let watch = idle_watch(&cluster, &client);
        Self {
            backend: cluster.index_of(&watch.backend),
            watch,
            traffic,
            holder,
            cluster,
        }
    }

    /// After a planned move, nothing was refused and at most one request was lost.
    #[track_caller]
    pub fn assert_handed_over(mut self) {
        let successor = self.cluster.successor(self.holder);
        assert_eq!(self.cluster.holders(), [successor]);
        is_reset(&mut self.watch);
        let report = finish(self.traffic);
        assert_eq!(report.refusals(), 0, "{:?}", report.failures());
        assert!(report.lost_in_flight_together(), "{:?}", report.failures());
    }
}

#[track_caller]
fn finish(traffic: Traffic) -> Report {
    traffic.wait_for_success();
    traffic.stop()
}

#[track_caller]
fn assert_gap(report: &Report, limit: Duration) {
    let gap = report.longest_gap();
    assert!(gap < limit, "service stopped for {gap:?}");
}

fn holder_loses_power(cluster: Cluster) {
    let mut scene = Scene::new(cluster);
    let (cluster, holder) = (&scene.cluster, scene.holder);
    cluster.nodes[holder].host.cut();
    is_reset(&mut scene.watch);
    let report = finish(scene.traffic);
    assert_gap(&report, LONGEST_GAP);
    assert_eq!(report.backends(), [cluster.nodes[scene.backend].name()]);
    assert!(vip_status(&cluster.nodes[cluster.successor(holder)]).clients_reset > 0);
}

#[test]
fn the_holder_loses_power() {
    holder_loses_power(Cluster::start(3));
}

#[test]
fn the_holder_loses_power_on_ipv6() {
    holder_loses_power(Cluster::builder(3).ipv6().start());
}

fn holder_gets_sigterm(cluster: Cluster) {
    let scene = Scene::new(cluster);
    assert!(scene.cluster.nodes[scene.holder].process().stop().success());
    scene.assert_handed_over();
}

#[test]
fn the_holder_gets_sigterm() {
    holder_gets_sigterm(Cluster::start(3));
}

#[test]
fn the_holder_gets_sigterm_on_ipv6() {
    holder_gets_sigterm(Cluster::builder(3).ipv6().start());
}

#[test]
fn the_holder_gets_sigkill() {
    // Plain VRRP would wait 7 s at this interval, so only the witness can be in time.
    let cluster = Cluster::builder(3)
        .yaml("vrrp: {advertInterval: 2s}")
        .start();
    let mut scene = Scene::new(cluster);
    let (cluster, holder) = (&scene.cluster, scene.holder);
    cluster.nodes[holder].process().kill();
    assert!(scene.watch.wait_closed(RESET_LIMIT).is_some());
    let successor = cluster.successor(holder);
    becomes_sole_holder(cluster, successor);
    assert_gap(&finish(scene.traffic), LONGEST_GAP);
    client_learns_of(cluster, successor);
}

#[test]
fn the_holder_is_frozen() {
    let mut scene = Scene::new(Cluster::start(3));
    let (cluster, holder) = (&scene.cluster, scene.holder);
    cluster.nodes[holder].process().signal(Signal::STOP);
    is_reset(&mut scene.watch);
    let successor = cluster.successor(holder);
    becomes_sole_holder(cluster, successor);
    assert_gap(&finish(scene.traffic), LONGEST_GAP * 2);
    client_learns_of(cluster, successor);
}

#[test]
fn a_holder_that_pauses_for_longer_than_vrrp_allows_keeps_the_vip() {
    let mut scene = Scene::new(Cluster::start(3));
    let before = transitions(&scene.cluster);
    let process = scene.cluster.nodes[scene.holder].process();
    process.signal(Signal::STOP);
    std::thread::sleep(Duration::from_millis(450));
    process.signal(Signal::CONT);

    stays_sole_holder(&scene.cluster, scene.holder, A_WHILE);
    assert_eq!(transitions(&scene.cluster), before);
    assert!(scene.watch.echoes());
    finish(scene.traffic).assert_none_failed();
}

#[test]
fn an_apiservers_host_loses_power() {
    let mut scene = Scene::new(Cluster::start(3));
    scene.cluster.nodes[scene.backend].host.cut();
    let cut = Instant::now();
    is_reset(&mut scene.watch);
    let mut report = finish(scene.traffic);
    // Nothing can save a request that the apiserver had already taken.
    report.attempts.retain(|attempt| attempt.started > cut);
    report.assert_none_failed();
    assert!(scene.cluster.holders().contains(&scene.holder));
    assert_eq!(
        vip_status(&scene.cluster.nodes[scene.holder]).transitions,
        1
    );
}
