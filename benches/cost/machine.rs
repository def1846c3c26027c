//! Cores, limits, and what a process or a host has used.

use std::collections::HashMap;
use std::fs;
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use lab::{Host, INTERFACE, Process};
use rustix::fs::{Mode, OFlags, open};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// The load's core and the proxy's.
static CORES: LazyLock<[usize; 2]> = LazyLock::new(|| {
    let allowed = sched_getaffinity(None).expect("a process may read its own affinity");
    let mut cores = (0..CpuSet::MAX_CPU).filter(|core| allowed.is_set(*core));
    let (first, last) = (cores.next(), cores.next_back());
    [first, last].map(|core| core.expect("this benchmark needs two cores"))
});

/// Descriptors that a proxy needs besides two for each connection.
const SPARE_DESCRIPTORS: u64 = 700;
/// More connections than this would need more ports than three backends have.
const MOST_CONNECTIONS: u64 = 45_000;

/// Pins this process, and all that it starts, to the load's core.
pub fn prepare() {
    let mut core = CpuSet::new();
    core.set(CORES[0]);
    sched_setaffinity(None, &core).expect("the core is among those allowed");
    let maximum = getrlimit(Resource::Nofile).maximum;
    let current = maximum;
    setrlimit(Resource::Nofile, Rlimit { current, maximum }).expect("a soft limit may be raised");
}

pub fn load_core() -> String {
    CORES[0].to_string()
}

pub fn proxy_core() -> String {
    CORES[1].to_string()
}

pub fn move_to_proxy_core(process: &Process) {
    let mut taskset = Command::new(lab::program("taskset"));
    lab::run(taskset.args(["-acp", &proxy_core(), &process.pid().to_string()])).success();
}

pub fn open_file_limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

pub fn most_connections() -> usize {
    (open_file_limit().saturating_sub(SPARE_DESCRIPTORS) / 2).min(MOST_CONNECTIONS) as usize
}

pub fn describe() -> String {
    let processors = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = processors
        .lines()
        .find(|line| line.starts_with("model name"));
    let model = model.and_then(|line| line.split(": ").nth(1));
    let version = |name: &str| {
        let output = lab::run(Command::new(lab::program(name)).arg("-v"));
        let text = output.stdout + &output.stderr;
        text.split_whitespace()
            .take(3)
            .collect::<Vec<_>>()
            .join(" ")
    };
    let congestion_control = fs::read_to_string("/proc/sys/net/ipv4/tcp_congestion_control");
    format!(
        "{}; Linux {} with {}; open-file limit {}; {}; {}",
        model.unwrap_or("unknown processor"),
        rustix::system::uname().release().to_string_lossy(),
        congestion_control.unwrap_or_default().trim(),
        open_file_limit(),
        version("haproxy"),
        version("nginx"),
    )
}

/// User and kernel time of all its threads, from the scheduler's nanosecond count.
pub fn processor_time(process: &Process) -> Duration {
    let threads = fs::read_dir(format!("/proc/{}/task", process.pid())).expect("it is running");
    let nanoseconds = threads.filter_map(|thread| {
        let counts = fs::read_to_string(thread.ok()?.path().join("schedstat")).ok()?;
        counts.split(' ').next()?.parse::<u64>().ok()
    });
    Duration::from_nanos(nanoseconds.sum())
}

pub fn resident_bytes(process: &Process) -> f64 {
    let path = format!("/proc/{}/smaps_rollup", process.pid());
    let totals = fs::read_to_string(path).expect("it is running");
    let resident = totals.lines().find_map(|line| line.strip_prefix("Rss:"));
    let kibibytes = resident.and_then(|text| text.trim_end_matches("kB").trim().parse().ok());
    1024.0 * kibibytes.unwrap_or(f64::NAN)
}

/// What waits in its pipes.
pub fn piped_bytes(process: &Process) -> u64 {
    let entries = fs::read_dir(format!("/proc/{}/fd", process.pid())).expect("it is running");
    let paths = entries.filter_map(|entry| Some(entry.ok()?.path()));
    let named = paths.filter_map(|path| Some((fs::read_link(&path).ok()?, path)));
    // Both ends of a pipe have the same name.
    let pipes: HashMap<_, _> = named
        .filter(|(name, _)| name.to_string_lossy().starts_with("pipe"))
        .collect();
    let waiting = |path| {
        let pipe = open(path, OFlags::RDONLY | OFlags::NONBLOCK, Mode::empty()).ok()?;
        rustix::io::ioctl_fionread(pipe).ok()
    };
    pipes.values().filter_map(waiting).sum()
}

/// The kernel's memory for the receive and send queues of the TCP sockets that `filter` picks.
pub fn socket_bytes(host: &Host, filter: &str) -> u64 {
    let sockets = host.exec("ss", &["-tnm", "state", "established", filter]);
    let size = |field: &str| field.strip_prefix(['r', 'w'])?.parse::<u64>().ok();
    sockets.split(['(', ',']).filter_map(size).sum()
}

/// What has crossed the host's link, in and out.
pub fn link_bytes(host: &Host) -> f64 {
    let table = fs::read_to_string(format!("/proc/{}/net/dev", host.namespace_pid()));
    let table = table.expect("the host exists");
    let (_, counts) = table
        .split_once(&format!("{INTERFACE}:"))
        .expect("it has a link");
    let bytes = counts.split_whitespace().step_by(8).take(2);
    bytes.filter_map(|count| count.parse::<f64>().ok()).sum()
}
