//! One fault in one fresh lab.

use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use kubeha_lb::model::AlarmKind;
use lab::{Cluster, Traffic, Watch};

use crate::fault::Fault;
use crate::setup::Setup;
use crate::table;

/// A trial lasts at least this long, and then until service is back and the watch has ended.
const SHORTEST: Duration = Duration::from_secs(6);
pub const LONGEST: Duration = Duration::from_secs(45);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
const SAMPLE: Duration = Duration::from_millis(20);

#[derive(Debug, Clone, Copy)]
pub struct Trial {
    pub setup: Setup,
    pub fault: Fault,
    /// The longest time between two answers.
    pub gap: Duration,
    pub failed: usize,
    pub refused: usize,
    pub watch: WatchFate,
    pub holders: Holders,
    /// kubeha-lb said that advertisements are blocked.
    pub alarm: bool,
}

/// From best to worst, as are `Holders`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum WatchFate {
    Unharmed,
    EndedAfter(Duration),
    /// It was dead at the end of the trial, and the client had not been told.
    Hanging,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holders {
    /// The last time that there were several.
    OneAfter(Duration),
    Still(usize),
}

/// Returns when the traffic ends. The wait for a hanging watch costs no CPU, so it goes on beside
/// later trials.
pub fn run(setup: Setup, fault: Fault) -> JoinHandle<Trial> {
    let deployment = setup.deploy();
    let cluster = &deployment.cluster;
    cluster.steady_holder_besides(&[]);
    // So that the fault comes at any point between two advertisements or checks.
    let period = if setup == Setup::Usual { 5000 } else { 1000 };
    thread::sleep(Duration::from_millis(fastrand::u64(..period)));
    let holder = cluster.holder();

    let client = cluster
        .client_not_stuck_to(holder)
        .with_timeout(REQUEST_TIMEOUT);
    let traffic = Traffic::at_fixed_rate(client.clone(), cluster.service);
    let watch = client.watch(cluster.service).expect("the VIP serves");
    let backend = cluster.index_of(&watch.backend);
    let unpowered = Vec::from_iter(fault.unpowered(holder, backend));
    thread::sleep(Duration::from_secs(1));

    let start = Instant::now();
    let watch = thread::spawn(move || follow_watch(watch, fault, start));
    let holders = thread::scope(|scope| {
        scope.spawn(|| fault.cause(&deployment, holder, backend));
        follow_holders(cluster, &unpowered, start)
    });
    while !traffic.is_flowing() && start.elapsed() < LONGEST {
        thread::sleep(SAMPLE);
    }
    let report = traffic.stop();
    let alarm = (setup, fault) == (Setup::KubehaLb, Fault::Firewall) && raises_alarm(cluster);
    thread::spawn(move || {
        let trial = Trial {
            setup,
            fault,
            gap: report.longest_gap(),
            failed: report.failures().len(),
            refused: report.refusals(),
            watch: watch.join().expect("waiting does not panic"),
            holders,
            alarm,
        };
        drop(deployment);
        eprintln!("{setup:?}, {}: {}", fault.label(), table::describe(&trial));
        trial
    })
}

fn follow_watch(mut watch: Watch, fault: Fault, start: Instant) -> WatchFate {
    // Only the firewall gives a watch no cause to end.
    let limit = if fault == Fault::Firewall {
        SHORTEST
    } else {
        LONGEST
    };
    match watch.wait_closed(limit) {
        Some(_) => WatchFate::EndedAfter(start.elapsed()),
        None if watch.echoes() => WatchFate::Unharmed,
        None => WatchFate::Hanging,
    }
}

fn follow_holders(cluster: &Cluster, unpowered: &[usize], start: Instant) -> Holders {
    let mut last_several = Duration::ZERO;
    loop {
        let (count, elapsed) = (cluster.holders_besides(unpowered).len(), start.elapsed());
        match count {
            1 if elapsed >= SHORTEST => return Holders::OneAfter(last_several),
            _ if elapsed >= SHORTEST => return Holders::Still(count),
            2.. => last_several = elapsed,
            _ => {}
        }
        thread::sleep(SAMPLE);
    }
}

fn raises_alarm(cluster: &Cluster) -> bool {
    let mut alarms = cluster.nodes.iter().flat_map(|node| node.status().alarms);
    alarms.any(|alarm| alarm.kind == AlarmKind::AdvertsBlocked)
}
