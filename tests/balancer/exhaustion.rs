//! A host that runs out of descriptors or ports.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use kubeha_lb::model::{Health, WITNESS_PORTS};
use lab::{eventually, holds_for};
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use super::rig::{self, Rig, SERVICE, Session, client_address};

/// A loop that spins takes a fair share of a core even on a crowded machine.
#[track_caller]
fn assert_at_rest(rig: &Rig) {
    let ticks = || -> u64 {
        let stat = fs::read_to_string(format!("/proc/{}/stat", rig.process.pid())).unwrap();
        let times = stat.split(' ').skip(13).take(2);
        times.map(|ticks| ticks.parse::<u64>().unwrap()).sum()
    };
    let before = ticks();
    sleep(Duration::from_secs(2));
    let used = ticks() - before;
    assert!(used < 15, "{used} hundredths of a second of CPU in 2 s");
}

#[test]
fn out_of_descriptors_it_sheds_clients_and_keeps_checking() {
    let rig = Rig::start_under(&["prlimit", "--nofile=200:200"], 2, &[]);
    let sessions: Vec<Session> = (1..=150).filter_map(|one| rig.try_open(one).ok()).collect();
    assert!((40..75).contains(&sessions.len()), "{}", sessions.len());
    assert_eq!(
        rig.frontend().rejected["out-of-resources"],
        150 - sessions.len() as u64
    );
    rig.process.wait_for_output("raise the open-file limit");

    let passes = rig.backend(0).check.results["ready"];
    assert_at_rest(&rig);
    assert!(rig.backend(0).check.results["ready"] > passes);
    assert_eq!(rig.backend(0).check.times_down, 0);
    assert!(sessions.iter().all(Session::echoes));
    let witness = (client_address(200), *WITNESS_PORTS.start());
    assert!(Session::greet(rig::connect(rig.host(), witness.into(), SERVICE).unwrap()).is_ok());

    drop(sessions);
    eventually("clients are served again", || rig.try_open(1).is_ok());
}

#[test]
fn with_no_descriptor_at_all_it_waits_and_recovers() {
    let rig = Rig::start_under(&["prlimit", "--nofile=200:200"], 1, &[]);
    let limit = |current| {
        let (current, maximum) = (Some(current), Some(200));
        let pid = Pid::from_raw(rig.process.pid() as i32);
        prlimit(pid, Resource::Nofile, Rlimit { current, maximum }).unwrap();
    };
    let session = rig.open(1);
    limit(3);
    let waiting = rig.connect(2).unwrap();
    rig.process
        .wait_for_output("not checked, since this host is out of file descriptors");
    assert_at_rest(&rig);
    assert!(session.echoes());
    limit(200);
    assert!(Session::greet(waiting).unwrap().echoes());
    assert_eq!(rig.backend(0).check.times_down, 0);
}

#[test]
fn out_of_local_ports_it_sheds_clients_and_blames_no_backend() {
    let rig = Rig::start(1, &[]);
    rig.host().sysctl("ipv4/ip_local_port_range", "20000 20019");
    let mut ports = 30_000..;
    let mut open = || {
        let source = (client_address(1), ports.next().unwrap());
        rig::connect(rig.host(), source.into(), SERVICE).and_then(Session::greet)
    };
    let sessions: Vec<Session> = (0..40).filter_map(|_| open().ok()).collect();
    assert!(sessions.len() <= 20);
    let mut more = Vec::new();
    eventually("a check finds no port", || {
        more.extend(open());
        rig.process.output().contains("out of local ports")
    });
    holds_for(Duration::from_secs(1), "the backend is ready", || {
        rig.backend(0).health == Health::Ready
    });
    assert!(rig.frontend().rejected["out-of-resources"] >= 20);
    assert!(sessions.iter().all(Session::echoes));
    sessions
        .into_iter()
        .for_each(|session| rig::reset(session.stream));
    eventually("clients are served again", || open().is_ok());
}
