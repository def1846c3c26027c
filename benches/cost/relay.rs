//! The cost of each unit of work, on loopback.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::thread::sleep;
use std::time::{Duration, Instant};

use lab::Signal;

use crate::backend::{BULK_BYTES, Reply};
use crate::contender::{Arena, Contender, Kind};
use crate::load::{self, Clients};
use crate::plan::Plan;
use crate::series::{Series, interleave, quantile};
use crate::{machine, report};

/// A shared machine's speed drifts within a second, so turns are short, and many.
const ROUNDS: usize = 120;
/// A process keeps the luck of where its memory landed, so each serves only this many rounds.
const ROUNDS_PER_PROCESS: usize = 20;

/// The connections, and the kilobytes that each costs the proxy.
pub fn hold_idle_connections(
    arena: &Arena,
    proxy: &Contender,
    count: usize,
) -> (Vec<TcpStream>, f64) {
    let before = proxy.resident_bytes();
    let open = arena.host.run(|| load::idle(proxy.address, count));
    (open, (proxy.resident_bytes() - before) / count as f64 / 1e3)
}

pub fn memory(plan: &Plan) {
    let (arena, count) = (Arena::new(), machine::most_connections().min(9000));
    let [at_rest, per_connection] = interleave(plan.rounds_up_to(3), &plan.kinds, |kind| {
        let proxy = arena.start(*kind);
        sleep(Duration::from_millis(1100));
        let at_rest = proxy.resident_bytes() / 1e6;
        let (_open, each) = hold_idle_connections(&arena, &proxy, count);
        [at_rest, each]
    });
    report::compare("Memory at rest, MB", &plan.kinds, &at_rest, Some(0.5));
    let title = format!("Memory per idle connection with {count} open, kB");
    report::compare(&title, &plan.kinds, &per_connection, Some(0.4));
}

/// Measures every contender, and last a connection with no balancer.
fn in_turns<const N: usize>(
    plan: &Plan,
    measure: impl Fn(Option<&Contender>, SocketAddr) -> [f64; N] + Sync,
) -> [Vec<Series>; N] {
    let arena = Arena::new();
    let subjects: Vec<usize> = (0..=plan.kinds.len()).collect();
    let (mut proxies, mut turns) = (Vec::new(), 0);
    interleave(plan.rounds(ROUNDS), &subjects, |index| {
        if turns % (ROUNDS_PER_PROCESS * subjects.len()) == 0 {
            proxies = arena.start_all(&plan.kinds);
        }
        turns += 1;
        let proxy = proxies.get(*index);
        let server = proxy.map_or(arena.backends[0], |proxy| proxy.address);
        arena.host.run(|| measure(proxy, server))
    })
}

/// Reports processor time for each of `units` of work, times `scale`, and the rate reached.
fn compare_cost<T>(
    plan: &Plan,
    title: &str,
    (units, scale): (f64, f64),
    prepare: impl Fn(SocketAddr) -> T + Sync,
    work: impl Fn(&mut T) + Sync,
) {
    let [costs, rates] = in_turns(plan, |proxy, server| {
        let mut load = prepare(server);
        let [used, elapsed] = match proxy {
            Some(proxy) => proxy.cost(|| work(&mut load)),
            None => {
                let start = Instant::now();
                work(&mut load);
                [0.0, start.elapsed().as_secs_f64()]
            }
        };
        [used * scale / units, units / elapsed]
    });
    report::compare(title, &plan.kinds, &costs, Some(1.0));
    let names = plan
        .kinds
        .iter()
        .map(|kind| kind.name())
        .chain([report::NO_BALANCER]);
    for (name, rate) in names.zip(rates) {
        report::row(&format!("per second: {name}"), rate);
    }
}

pub fn requests(plan: &Plan) {
    const TOTAL: usize = 64 * 60;
    compare_cost(
        plan,
        "CPU per 512-byte request on 64 connections, µs",
        (TOTAL as f64, 1e6),
        |server| Clients::connect(server, 64),
        |clients| clients.request(TOTAL, Reply::Small),
    );
}

pub fn bulk(plan: &Plan) {
    let title = "CPU per GiB of 8 MiB replies on 4 connections, ms";
    large_replies(plan, title, Reply::Bulk);
}

pub fn records(plan: &Plan) {
    let title = "CPU per GiB of the same, written 16 KiB at a time, ms";
    large_replies(plan, title, Reply::Records);
}

fn large_replies(plan: &Plan, title: &str, reply: Reply) {
    const TOTAL: usize = 24;
    compare_cost(
        plan,
        title,
        ((TOTAL * BULK_BYTES) as f64 / f64::from(1 << 30), 1e3),
        |server| Clients::connect(server, 4),
        |clients| clients.request(TOTAL, reply),
    );
}

/// A client that waits for each reply feels every moment that its last bytes are held back.
pub fn serial_replies(plan: &Plan) {
    const TOTAL_BYTES: usize = 32 << 20;
    for reply in [Reply::Object, Reply::Page] {
        let count = TOTAL_BYTES / reply.bytes();
        let [times] = in_turns(plan, |_, server| {
            let mut client = Clients::connect(server, 1);
            let start = Instant::now();
            client.request(count, reply);
            [start.elapsed().as_secs_f64() * 1e6 / count as f64]
        });
        let kibibytes = reply.bytes() >> 10;
        let title = format!("Time per {kibibytes} KiB reply, fetched one after another, µs");
        report::compare_times(&title, &plan.kinds, &times);
    }
}

pub fn connections(plan: &Plan) {
    const TOTAL: usize = 640;
    compare_cost(
        &plan.with(Kind::HalfClosingNginx),
        "CPU per new connection of one request, 16 at a time, µs",
        (TOTAL as f64, 1e6),
        |server| server,
        |server| load::connections(*server, 16, TOTAL, TOTAL),
    );
}

pub fn latency(plan: &Plan) {
    let [medians, tails] = in_turns(plan, |_, server| {
        let times = load::round_trips(server, |done| done < 300);
        [0.5, 0.99].map(|share| quantile(&times, share))
    });
    for (name, series, target) in [("the median", medians, None), ("p99", tails, Some(1.0))] {
        let (plain, proxied) = series.split_last().expect("it was measured last");
        let usual = plain.median();
        let add = |one: &Series| one.map(|time| time - usual);
        let added: Vec<_> = proxied.iter().map(add).collect();
        let title = format!("Added latency at {name}, at about 2,000 requests a second, µs");
        report::compare(&title, &plan.kinds, &added, target);
        report::row("the round trip with no balancer", plain);
    }
}

/// With one client at a time, so that every wake-up counts and tracing can't change the batching.
pub fn system_calls(plan: &Plan) {
    const UNITS: usize = 1000;
    type Work = fn(SocketAddr);
    let works: [(&str, Work); 2] = [
        ("request", |server| {
            Clients::connect(server, 1).request(UNITS, Reply::Small)
        }),
        ("connection", |server| {
            load::connections(server, 1, UNITS, 1)
        }),
    ];
    let arena = Arena::new();
    let proxies = arena.start_all(&plan.kinds);
    let counts = arena.host.lab().scratch().write("system-calls", "");
    for (unit, work) in works {
        report::heading(&format!("System calls per {unit}"));
        for (kind, proxy) in plan.kinds.iter().zip(&proxies) {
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
