//! The cost of each unit of work, on loopback.

use std::fs;
use std::net::SocketAddr;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::contender::{Arena, Contender, Kind};
use crate::lab::Signal;
use crate::load::{self, BULK_BYTES, REQUEST_BYTES};
use crate::machine;
use crate::report::{self, Series, interleave, quantile};

/// Figures that hardly vary get at most this many rounds.
pub const FEW_ROUNDS: usize = 3;

pub fn bytes_per_idle_connection(arena: &Arena, proxy: &Contender, count: usize) -> f64 {
    let before = proxy.resident_bytes();
    let _open = arena.host.run(|| load::idle(proxy.address, count));
    (proxy.resident_bytes() - before) / count as f64
}

pub fn memory(rounds: usize) {
    let (arena, count) = (Arena::new(), machine::most_connections().min(9000));
    let mut at_rest: [Series; 4] = Default::default();
    let per_connection: [Series; 4] = interleave(rounds.min(FEW_ROUNDS), |index| {
        let proxy = arena.start(Kind::ALL[index]);
        sleep(Duration::from_millis(1100));
        at_rest[index].0.push(proxy.resident_bytes() / 1e6);
        bytes_per_idle_connection(&arena, &proxy, count) / 1e3
    });
    report::compare("Memory at rest, MB", &at_rest, Some(0.5));
    let title = format!("Memory per idle connection with {count} open, kB");
    report::compare(&title, &per_connection, Some(0.4));
}

/// Reports processor time for each of `units` in `work`, times `scale`, and the rate reached.
fn compare_cost(
    title: &str,
    (units, scale): (f64, f64),
    target: f64,
    rounds: usize,
    work: impl Fn(SocketAddr) + Sync,
) {
    let arena = Arena::new();
    let proxies = arena.start_all();
    let mut rates: [Series; 5] = Default::default();
    let costs: [Series; 5] = interleave(rounds, |index| {
        let (used, elapsed) = match proxies.get(index) {
            Some(proxy) => proxy.cost(&arena.host, &work),
            None => {
                let start = Instant::now();
                arena.host.run(|| work(arena.backends[0]));
                (0.0, start.elapsed().as_secs_f64())
            }
        };
        rates[index].0.push(units / elapsed);
        used * scale / units
    });
    report::compare(title, &costs, Some(target));
    let names = Kind::ALL.map(Kind::name).into_iter().chain(["direct"]);
    for (name, rate) in names.zip(rates) {
        report::row(&format!("per second: {name}"), rate);
    }
}

pub fn requests(rounds: usize) {
    const TOTAL: usize = 64 * 600;
    let work = |server| load::requests(server, 64, TOTAL, REQUEST_BYTES);
    let title = "CPU per 512-byte request on 64 connections, µs";
    compare_cost(title, (TOTAL as f64, 1e6), 0.95, rounds, work);
}

pub fn bulk(rounds: usize) {
    let work = |server| load::requests(server, 4, (1 << 30) / BULK_BYTES, BULK_BYTES);
    let title = "CPU per GiB of 8 MiB replies on 4 connections, ms";
    compare_cost(title, (1.0, 1e3), 0.95, rounds, work);
}

pub fn connections(rounds: usize) {
    const TOTAL: usize = 6000;
    let work = |server| load::connections(server, 16, TOTAL, 1000);
    let title = "CPU per new connection of one request, 16 at a time, µs";
    compare_cost(title, (TOTAL as f64, 1e6), 1.0, rounds, work);
}

pub fn latency(rounds: usize) {
    let arena = Arena::new();
    let proxies = arena.start_all();
    let mut medians: [Series; 5] = Default::default();
    let tails: [Series; 5] = interleave(rounds, |index| {
        let server = proxies
            .get(index)
            .map_or(arena.backends[0], |proxy| proxy.address);
        let times = arena
            .host
            .run(|| load::round_trips(server, |done| done < 2000));
        medians[index].0.push(quantile(&times, 0.5));
        quantile(&times, 0.99)
    });
    for (name, series, target) in [("the median", medians, None), ("p99", tails, Some(1.0))] {
        let direct = series[4].median();
        let added = series.each_ref().map(|one| one.map(|time| time - direct));
        let title = format!("Added latency at {name}, at about 2,000 requests a second, µs");
        report::compare(&title, &added, target);
        report::row("the direct round trip", &series[4]);
    }
}

/// With one client at a time, so that every wake-up counts and tracing can't change the batching.
pub fn system_calls(_rounds: usize) {
    const UNITS: usize = 1000;
    type Work = fn(SocketAddr);
    let works: [(&str, Work); 2] = [
        ("request", |server| {
            load::requests(server, 1, UNITS, REQUEST_BYTES)
        }),
        ("connection", |server| {
            load::connections(server, 1, UNITS, 1)
        }),
    ];
    let arena = Arena::new();
    let proxies = arena.start_all();
    let counts = arena.host.lab().scratch().write("system-calls", "");
    for (unit, work) in works {
        report::heading(&format!("System calls per {unit}"));
        for (kind, proxy) in Kind::ALL.iter().zip(&proxies) {
            let (pid, file) = (proxy.process.pid().to_string(), counts.to_string_lossy());
            let options = ["-fc", "-Scalls", "-Ucalls,name", "-o", &file, "-p", &pid];
            let strace = arena.host.spawn("strace", &options);
            strace.wait_for_output("attached");
            arena.host.run(|| work(proxy.address));
            strace.signal(Signal::INT);
            strace.wait();
            let table = fs::read_to_string(&counts).expect("strace wrote its counts");
            let calls = table.lines().filter_map(|line| {
                let (count, name) = line.trim().split_once(' ')?;
                let each = count.parse::<f64>().ok()? / UNITS as f64;
                (each >= 0.1).then(|| format!("{} {each:.1}", name.trim()))
            });
            report::row(kind.name(), calls.collect::<Vec<_>>().join(", "));
        }
    }
}
