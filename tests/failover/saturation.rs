//! A busy machine on a lossy network is not a failure.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use lab::Cluster;

use super::support::*;

#[test]
#[ignore = "saturates every core for KUBEHA_SATURATION_SECONDS, 600 by default"]
fn saturated_cores_and_packet_loss_never_move_the_vip() {
    let seconds = std::env::var("KUBEHA_SATURATION_SECONDS").map_or(600, |text| {
        text.parse()
            .expect("KUBEHA_SATURATION_SECONDS is a whole number")
    });
    let cluster = Cluster::start(3);
    let (holder, before) = (cluster.holder(), transitions(&cluster));
    let traffic = cluster.traffic();
    cluster.lab.lose_packets(5);

    let deadline = Instant::now() + Duration::from_secs(seconds);
    let moved = AtomicBool::new(false);
    let goes_on = || Instant::now() < deadline && !moved.load(Ordering::Relaxed);
    let spinners = 2 * thread::available_parallelism().unwrap().get();
    thread::scope(|scope| {
        for _ in 0..spinners {
            scope.spawn(|| while goes_on() {});
        }
        while goes_on() {
            moved.store(cluster.holders() != [holder], Ordering::Relaxed);
            thread::sleep(Duration::from_millis(50));
        }
    });

    assert!(!moved.into_inner(), "the VIP moved");
    assert_eq!(transitions(&cluster), before);
    let report = traffic.stop();
    println!(
        "{seconds} s, {spinners} spinning threads, 5% loss: no move; {} of {} requests failed",
        report.failures().len(),
        report.attempts.len()
    );
}
