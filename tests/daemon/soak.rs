//! Half an hour of traffic, reloads, backend flaps and takeovers. On demand:
//! `scripts/test --test network soak -- --ignored --nocapture`. `SOAK_SECONDS` changes its length.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use lab::{Client, Cluster, Node, eventually};

use super::transitions;

const CLIENTS: u8 = 8;
const PAUSE_BETWEEN_FAULTS: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
struct Tally {
    bytes: AtomicU64,
    whole: AtomicU64,
    cut: AtomicU64,
}

#[derive(Debug, Clone, Copy)]
struct Usage {
    memory_kb: u64,
    descriptors: usize,
}

#[test]
#[ignore = "takes half an hour"]
fn every_byte_arrives_and_nothing_grows() {
    let seconds = std::env::var("SOAK_SECONDS").map_or(1800, |text| text.parse().unwrap());
    let settings = "{healthCheck: {kind: tcp}, timeouts: {drain: 2s}}";
    let cluster = Cluster::builder(3)
        .yaml(settings)
        .without_apiservers()
        .build();
    let is_over = Arc::new(AtomicBool::new(false));
    for node in &cluster.nodes {
        let listener = node.host.run(|| TcpListener::bind("0.0.0.0:6443")).unwrap();
        let is_over = is_over.clone();
        thread::spawn(move || echo(&listener, &is_over));
        node.start();
    }
    cluster.settle();

    let (tally, mut random) = (Tally::default(), fastrand::Rng::with_seed(1));
    let mut usages = Vec::new();
    // The first fifth warms up the pools and the heap.
    for fifths in [1, 4] {
        let end = Instant::now() + Duration::from_secs(seconds * fifths / 5);
        thread::scope(|scope| {
            for number in 0..CLIENTS {
                let source = [192, 0, 2, 200 + number].into();
                if fifths == 1 {
                    cluster.client_host.add_address(source);
                }
                let (client, seed) = (cluster.client().with_source(source), random.u64(..));
                let (service, tally) = (cluster.service, &tally);
                scope.spawn(move || send_until(end, &client, service, seed, tally));
            }
            while Instant::now() < end {
                disturb(&cluster, &mut random);
            }
        });
        // Keepalive needs a minute to reap what a cut link left behind.
        sleep(Duration::from_secs(75));
        usages.push(cluster.nodes.iter().map(usage).collect::<Vec<_>>());
    }
    is_over.store(true, Relaxed);

    let reloads: u64 = cluster
        .nodes
        .iter()
        .map(|node| node.status().reload.reloads)
        .sum();
    println!(
        "{tally:?}, {reloads} reloads, transitions {:?}\n{usages:#?}",
        transitions(&cluster)
    );
    assert!(tally.whole.into_inner() > 10 * tally.cut.into_inner());
    for (warm, last) in usages[0].iter().zip(&usages[1]) {
        assert!(
            last.memory_kb <= warm.memory_kb + 512,
            "{warm:?} grew to {last:?}"
        );
        // A check or two may be under way.
        assert!(
            last.descriptors <= warm.descriptors + 3,
            "{warm:?} grew to {last:?}"
        );
    }
}

fn echo(listener: &TcpListener, is_over: &AtomicBool) {
    for stream in listener
        .incoming()
        .flatten()
        .take_while(|_| !is_over.load(Relaxed))
    {
        thread::spawn(move || {
            stream.set_read_timeout(Some(Duration::from_secs(120)))?;
            io::copy(&mut &stream, &mut &stream)
        });
    }
}

fn send_until(end: Instant, client: &Client, service: SocketAddr, seed: u64, tally: &Tally) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut noise = vec![0; 2 << 20];
    random.fill(&mut noise);
    while Instant::now() < end {
        let most = 1 << random.u8(4..=20);
        let sent = &noise[random.usize(..1 << 20)..][..random.usize(1..most)];
        let mut received = Vec::new();
        let outcome = client.tcp(service).and_then(|stream| {
            stream.set_read_timeout(Some(Duration::from_secs(5)))?;
            stream.set_write_timeout(Some(Duration::from_secs(5)))?;
            thread::scope(|scope| {
                scope.spawn(|| {
                    (&stream)
                        .write_all(sent)
                        .and_then(|()| stream.shutdown(Shutdown::Write))
                });
                (&stream).read_to_end(&mut received)
            })
        });
        assert!(sent.starts_with(&received), "bytes changed on the way");
        tally.bytes.fetch_add(received.len() as u64, Relaxed);
        let is_whole = outcome.is_ok() && received.len() == sent.len();
        (if is_whole { &tally.whole } else { &tally.cut }).fetch_add(1, Relaxed);
        sleep(Duration::from_millis(random.u64(..100)));
    }
}

fn disturb(cluster: &Cluster, random: &mut fastrand::Rng) {
    let holder = &cluster.nodes[cluster.holder()];
    let node = &cluster.nodes[random.usize(..3)];
    match random.u8(..4) {
        0 => {
            let edit = format!(
                "{{retries: {}, sticky: {{size: {}}}}}",
                random.u8(2..9),
                random.u32(100..999)
            );
            cluster.nodes.iter().for_each(|node| node.configure(&edit));
        }
        1 => {
            node.host.drop_incoming("tcp dport 6443");
            sleep(Duration::from_secs(random.u64(1..6)));
            node.host.open_firewall();
        }
        2 => drop(holder.cli(&["step-down", "--to", node.name()]).success()),
        _ => {
            holder.host.cut();
            cluster.successor(cluster.index_of(holder.name()));
            sleep(Duration::from_secs(random.u64(..5)));
            holder.host.restore();
        }
    }
    sleep(PAUSE_BETWEEN_FAULTS);
    eventually("every backend is back", || {
        holder.status().backends.iter().all(|one| one.is_usable())
    });
    cluster.settle();
}

fn usage(node: &Node) -> Usage {
    let process = format!("/proc/{}", node.process().pid());
    let status = std::fs::read_to_string(format!("{process}/status")).unwrap();
    let memory = status
        .split_once("RssAnon:")
        .unwrap()
        .1
        .split_whitespace()
        .next();
    Usage {
        memory_kb: memory.unwrap().parse().unwrap(),
        descriptors: std::fs::read_dir(format!("{process}/fd")).unwrap().count(),
    }
}
