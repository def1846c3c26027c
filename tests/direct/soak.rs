//! Verifies every byte through loss, reordering, moves, restarts and drains.

use std::io::ErrorKind;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use lab::{Client, Cluster, Host};

use super::support::*;

/// Sends one packet in twenty through a slow queue, where the others overtake it.
fn reorder(host: &Host) {
    for command in [
        "qdisc add dev eth0 root handle 1: htb default 1",
        "class add dev eth0 parent 1: classid 1:1 htb rate 10gbit quantum 60000",
        "class add dev eth0 parent 1: classid 1:2 htb rate 8mbit burst 1600",
        "qdisc add dev eth0 parent 1:2 pfifo limit 8",
    ] {
        host.exec("tc", &command.split(' ').collect::<Vec<_>>());
    }
    host.nft(
        "table inet reorder { chain out { type filter hook postrouting priority 300; meta \
         l4proto tcp numgen random mod 20 0 meta priority set \"1:2\"; }; }",
    );
}

#[derive(Default)]
struct Record {
    is_over: AtomicBool,
    bytes: AtomicU64,
    connections: AtomicU64,
    /// Each drained backend, and when it was undrained.
    drains: Mutex<Vec<(String, Option<Instant>)>>,
    drained_connections: AtomicU64,
    failures: Mutex<Vec<String>>,
}

impl Record {
    /// Whether `backend` has been draining at some time since `since`, or just before.
    fn was_drained(&self, backend: Option<&str>, since: Instant) -> bool {
        let drains = self.drains.lock().unwrap();
        drains.iter().any(|(name, end)| {
            backend.is_none_or(|backend| backend == name)
                && end.is_none_or(|end| end + ms(1000) > since)
        })
    }
}

fn converse(cluster: &Cluster, client: &Client, seed: u64, record: &Record) {
    let mut random = fastrand::Rng::with_seed(seed);
    while !record.is_over.load(Relaxed) {
        let (opened, mut backend) = (Instant::now(), None);
        let outcome = client.watch(cluster.service).and_then(|mut watch| {
            backend = Some(watch.backend.clone());
            record.connections.fetch_add(1, Relaxed);
            for _ in (0..random.usize(1..60)).take_while(|_| !record.is_over.load(Relaxed)) {
                let length = 1 << random.u8(0..17);
                let line: String = std::iter::repeat_with(|| random.alphanumeric())
                    .take(length)
                    .collect();
                watch.echo(&line)?;
                record.bytes.fetch_add(2 * length as u64, Relaxed);
                sleep(ms(random.u64(..200)));
            }
            Ok(())
        });
        match outcome {
            Ok(()) => {}
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::ConnectionReset | ErrorKind::BrokenPipe
                ) && record.was_drained(backend.as_deref(), opened) =>
            {
                record.drained_connections.fetch_add(1, Relaxed);
            }
            Err(error) => record
                .failures
                .lock()
                .unwrap()
                .push(format!("client {seed} with {backend:?}: {error}")),
        }
    }
}

fn soak(yaml: &str, length: Duration) {
    // A check whose SYN is lost times out, and a backend that fails `fall` in a row is drained.
    let cluster = start(
        direct(3)
            .yaml(yaml)
            .yaml("timeouts: {drain: 1s}\nhealthCheck: {fall: 8}"),
    );
    let mut clients = remote_clients(&cluster, 21);
    clients.extend(cluster.nodes.iter().map(|node| node.host.client()));
    cluster
        .nodes
        .iter()
        .map(|node| &node.host)
        .chain([&cluster.client_host])
        .for_each(reorder);
    cluster.lab.lose_packets(3);

    let (record, end) = (Record::default(), Instant::now() + length);
    let (mut random, mut events) = (fastrand::Rng::with_seed(6443), [0; 3]);
    thread::scope(|scope| {
        for (client, seed) in clients.iter().zip(0..) {
            let (cluster, record, client) =
                (&cluster, &record, client.clone().with_timeout(ms(60_000)));
            scope.spawn(move || converse(cluster, &client, seed, record));
        }
        let _end_on_panic = EndOnDrop(&record.is_over);
        while Instant::now() < end {
            let (node, event) = (
                &cluster.nodes[random.usize(..3)],
                [0, 0, 0, 1, 2][random.usize(..5)],
            );
            events[event] += 1;
            match event {
                // With this loss a handover may fail, which is one more thing to survive.
                0 => drop(node.cli(&["step-down", "--to", node.name()])),
                1 => {
                    node.process().kill();
                    sleep(ms(random.u64(..1000)));
                    node.start();
                    cluster.settle();
                }
                _ => {
                    record
                        .drains
                        .lock()
                        .unwrap()
                        .push((node.name().to_owned(), None));
                    node.cli(&["drain", node.name()]).success();
                    sleep(ms(2500));
                    node.cli(&["undrain", node.name()]).success();
                    record.drains.lock().unwrap().last_mut().unwrap().1 = Some(Instant::now());
                }
            }
            sleep(ms(random.u64(500..2000)));
        }
    });
    let ([moves, kills, drains], bytes) = (events, record.bytes.load(Relaxed));
    println!(
        "{bytes} bytes verified on {} connections, of which drains reset {}; {moves} \
         step-downs, {kills} kills, {drains} drains",
        record.connections.load(Relaxed),
        record.drained_connections.load(Relaxed)
    );
    assert_eq!(*record.failures.lock().unwrap(), [""; 0]);
    assert!(bytes > 0);
}

struct EndOnDrop<'a>(&'a AtomicBool);

impl Drop for EndOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

fn length() -> Duration {
    Duration::from_secs(std::env::var("SOAK_SECONDS").map_or(600, |text| text.parse().unwrap()))
}

#[test]
#[ignore = "takes ten minutes"]
fn with_stickiness() {
    soak("sticky: {enabled: true}", length());
}

#[test]
#[ignore = "takes ten minutes"]
fn without_stickiness() {
    soak("sticky: {enabled: false}", length());
}
