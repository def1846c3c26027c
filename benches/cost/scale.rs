//! Whether the costs hold as things grow.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::thread::{self, sleep};
use std::time::Duration;

use kubeha_lb::config::Config;

use crate::backend::Reply;
use crate::contender::{Arena, Contender, Kind};
use crate::load::{self, Clients};
use crate::machine;
use crate::plan::Plan;
use crate::relay::hold_idle_connections;
use crate::report::{self, heading, row};
use crate::series::{interleave, quantile};

/// The limit on open files allows one case at a time, so each takes turns with an empty twin.
pub fn flatness(plan: &Plan) {
    const TOTAL: usize = 640;
    let most = machine::most_connections() - 100;
    heading("CPU per new connection, as a ratio to that with 3 backends and none open");
    for (backends, open) in [(3, 1000), (3, most), (30, 1000)] {
        for kind in [Kind::Kubeha, Kind::Haproxy] {
            let twins = [backends, 3].map(|count| {
                let arena = Arena::new();
                let proxy = Contender::start(&arena.host, kind, &arena.backends[..count], &[]);
                (proxy, arena)
            });
            let (grown, arena) = &twins[0];
            let (_open, memory) = hold_idle_connections(arena, grown, open);
            // Lets it finish setting up the idle connections.
            sleep(Duration::from_millis(600));
            let [costs] = interleave(plan.rounds(60), &twins, |(proxy, arena)| {
                let work = || load::connections(proxy.address, 16, TOTAL, TOTAL);
                [arena.host.run(|| proxy.cost(work))[0]]
            });
            let ratio = report::ratio(&costs[0].over(&costs[1]));
            row(
                &format!("{}: {backends} backends, {open} open", kind.name()),
                format!("{ratio}; {memory:.2} kB each"),
            );
        }
    }
}

/// The round trips of small requests for as long as `work` runs.
fn round_trips_during(arena: &Arena, server: SocketAddr, work: impl FnOnce() + Send) -> Vec<f64> {
    arena.host.run(|| {
        thread::scope(|scope| {
            let work = scope.spawn(work);
            load::round_trips(server, |_| !work.is_finished())
        })
    })
}

pub fn full_stick_table(_: &Plan) {
    let (arena, size) = (Arena::new(), Config::default().sticky.size as usize);
    let proxy = arena.start(Kind::Kubeha);
    let tail = |times: Vec<f64>| {
        let [p99, longest] = [0.99, 1.0].map(|share| quantile(&times, share) / 1e3);
        format!("p99 {p99:.2} ms, longest {longest:.2} ms")
    };
    let connect = |total, addresses| {
        let work = || load::connections(proxy.address, 4, total, addresses);
        tail(round_trips_during(&arena, proxy.address, work))
    };
    heading(&format!(
        "A stick table of {size} clients, and another client's round trips"
    ));
    row("under the same load from 4 addresses", connect(size / 4, 4));
    let before = proxy.resident_bytes();
    row(
        "while it fills and overflows",
        connect(size + size / 10, usize::MAX),
    );
    let grown = (proxy.resident_bytes() - before) / 1e6;
    let list = || {
        let mut socket = UnixStream::connect(&proxy.control_socket).expect("the daemon listens");
        socket
            .write_all(b"show table kubernetes\n")
            .expect("room for a command");
        let listing = io::read_to_string(socket).expect("a listing");
        assert!(listing.lines().count() >= size, "the table is not full");
    };
    row(
        "while it is listed",
        tail(round_trips_during(&arena, proxy.address, list)),
    );
    row(
        "memory, MB",
        format!("{grown:.1}; {}", report::verdict(grown, 16.0)),
    );
}

pub fn open_file_limit(_: &Plan) {
    let arena = Arena::new();
    heading("kubeha-lb's memory at rest by open-file limit, MB");
    for limit in [1024, machine::open_file_limit(), 1 << 20, 1_073_741_816] {
        let wrapper = ["prlimit", &format!("--nofile={limit}")];
        let mut trial = Command::new(lab::program("prlimit"));
        if !lab::run(trial.args([wrapper[1], "true"])).succeeded() {
            row(&limit.to_string(), "not measured: this machine forbids it");
            continue;
        }
        let proxy = Contender::start(&arena.host, Kind::Kubeha, &arena.backends[..3], &wrapper);
        sleep(Duration::from_millis(1100));
        row(
            &limit.to_string(),
            format!("{:.2}", proxy.resident_bytes() / 1e6),
        );
    }
}

pub fn stalled_readers(plan: &Plan) {
    const READERS: usize = 100;
    for (first, when) in [(0, "at once"), (1, "after 8 MiB")] {
        heading(&format!(
            "{READERS} clients that stop reading {when}, MiB in all"
        ));
        for kind in &plan.kinds {
            // A host each, so that the only sockets toward the backends are this proxy's.
            let arena = Arena::new();
            let proxy = arena.start(*kind);
            let before = proxy.resident_bytes();
            let stall = |_| load::stalled_reader(proxy.address, first);
            let _stalled: Vec<_> = arena.host.run(|| (0..READERS).map(stall).collect());
            sleep(Duration::from_secs(1));
            let filter = format!("sport = :{} or dport = :6443", proxy.address.port());
            let [sockets, pipes, own] = [
                machine::socket_bytes(&arena.host, &filter) as f64,
                machine::piped_bytes(&proxy.process) as f64,
                proxy.resident_bytes() - before,
            ]
            .map(|bytes| bytes / f64::from(1 << 20));
            let total = sockets + pipes + own;
            let parts = format!("{sockets:.0} in sockets, {pipes:.0} in pipes, {own:.1} its own");
            row(kind.name(), format!("{total:.0}: {parts}"));
        }
    }
}

pub fn fairness(plan: &Plan) {
    let arena = Arena::new();
    let proxies = arena.start_all(&plan.kinds);
    // No balancer shows how much of the wait is for the load's own core.
    let addresses = proxies.iter().map(|proxy| proxy.address);
    let servers: Vec<_> = addresses.chain([arena.backends[0]]).collect();
    let [tails] = interleave(plan.rounds_up_to(21), &servers, |&server| {
        let bulk = || Clients::connect(server, 4).request(32, Reply::Bulk);
        [quantile(&round_trips_during(&arena, server, bulk), 0.99) / 1e3]
    });
    let title = "A small request's p99 beside 4 bulk transfers, ms";
    report::compare_times(title, &plan.kinds, &tails);
}
