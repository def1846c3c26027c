//! A client that opens a connection every 20 ms, and what it saw.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::{Client, eventually};

const PERIOD: Duration = Duration::from_millis(20);
const BACK_OFF: Duration = Duration::from_millis(40);
const LONGEST_BACK_OFF: Duration = Duration::from_millis(400);

#[derive(Debug)]
pub struct Attempt {
    pub started: Instant,
    pub finished: Instant,
    /// Its place among the clients that take turns.
    pub client: usize,
    /// The backend that answered.
    pub result: io::Result<String>,
}

#[derive(Default)]
struct Shared {
    stopping: AtomicBool,
    attempts: Mutex<Vec<Attempt>>,
}

/// Each attempt has its own thread, so one that hangs does not delay the next.
pub struct Traffic {
    shared: Arc<Shared>,
    pacer: Option<JoinHandle<()>>,
}

impl Traffic {
    /// Returns once a request has succeeded. Each attempt in flight delays the next a little, or a
    /// busy machine would bury the stand-ins under handshakes.
    #[track_caller]
    pub fn start(client: Client, server: SocketAddr) -> Self {
        Self::start_with(vec![client], server, BACK_OFF)
    }

    /// As `start`, with several clients that take turns.
    #[track_caller]
    pub fn among(clients: Vec<Client>, server: SocketAddr) -> Self {
        Self::start_with(clients, server, BACK_OFF)
    }

    /// As `start`, with no such delay, for measurements.
    #[track_caller]
    pub fn at_fixed_rate(client: Client, server: SocketAddr) -> Self {
        Self::start_with(vec![client], server, Duration::ZERO)
    }

    #[track_caller]
    fn start_with(clients: Vec<Client>, server: SocketAddr, back_off: Duration) -> Self {
        let shared = Arc::<Shared>::default();
        let pacer = thread::spawn({
            let shared = shared.clone();
            move || pace(&shared, &clients, server, back_off)
        });
        let pacer = Some(pacer);
        let traffic = Self { shared, pacer };
        traffic.wait_for_success();
        traffic
    }

    /// Waits until a request that starts after this call has succeeded.
    #[track_caller]
    pub fn wait_for_success(&self) {
        let now = Instant::now();
        eventually("a new request succeeds", || {
            let attempts = self.shared.attempts.lock().expect("unpoisoned");
            let mut latest_first = attempts.iter().rev();
            latest_first.any(|attempt| attempt.started >= now && attempt.result.is_ok())
        });
    }

    /// Whether the attempt that ended last was answered, within the last second.
    pub fn is_flowing(&self) -> bool {
        let attempts = self.shared.attempts.lock().expect("unpoisoned");
        let last = attempts.last();
        last.is_some_and(|last| last.result.is_ok() && last.finished.elapsed().as_secs() == 0)
    }

    /// Waits for the attempts in flight.
    pub fn stop(mut self) -> Report {
        let stopped = Instant::now();
        self.halt();
        let attempts = std::mem::take(&mut *self.shared.attempts.lock().expect("unpoisoned"));
        Report { attempts, stopped }
    }

    fn halt(&mut self) {
        self.shared.stopping.store(true, Ordering::Relaxed);
        if let Some(pacer) = self.pacer.take() {
            let _ = pacer.join();
        }
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.halt();
    }
}

fn pace(shared: &Shared, clients: &[Client], server: SocketAddr, back_off: Duration) {
    thread::scope(|scope| {
        let mut launched = 0;
        while !shared.stopping.load(Ordering::Relaxed) {
            let started = Instant::now();
            let client = launched as usize % clients.len();
            launched += 1;
            scope.spawn(move || {
                let result = clients[client].backend(server);
                let mut attempts = shared.attempts.lock().expect("unpoisoned");
                attempts.push(Attempt {
                    started,
                    finished: Instant::now(),
                    client,
                    result,
                });
            });
            thread::sleep(PERIOD.saturating_sub(started.elapsed()));
            let finished = shared.attempts.lock().expect("unpoisoned").len() as u32;
            thread::sleep((back_off * (launched - finished)).min(LONGEST_BACK_OFF));
        }
    });
}

#[derive(Debug)]
pub struct Report {
    /// In the order that they finished.
    pub attempts: Vec<Attempt>,
    stopped: Instant,
}

impl Report {
    /// The longest time without an answer, from the first answer until the traffic stopped.
    pub fn longest_gap(&self) -> Duration {
        let answers = self.attempts.iter().filter(|each| each.result.is_ok());
        let mut times: Vec<Instant> = answers.map(|attempt| attempt.finished).collect();
        // Stragglers answer later still, but by then nothing new was being asked.
        times.retain(|finished| *finished <= self.stopped);
        times.push(self.stopped);
        let gaps = times.windows(2).map(|pair| pair[1].duration_since(pair[0]));
        gaps.max().unwrap_or_default()
    }

    pub fn failures(&self) -> Vec<&io::Error> {
        let results = self.attempts.iter().map(|attempt| attempt.result.as_ref());
        results.filter_map(Result::err).collect()
    }

    #[track_caller]
    pub fn assert_none_failed(&self) {
        let (failures, total) = (self.failures(), self.attempts.len());
        assert!(
            failures.is_empty(),
            "of {total} requests, these failed: {failures:?}"
        );
    }

    /// Whether all that failed were in flight at one moment. On an idle machine that is one
    /// request at most, since each ends before the next starts.
    pub fn lost_in_flight_together(&self) -> bool {
        let failed = || self.attempts.iter().filter(|each| each.result.is_err());
        let last_start = failed().map(|attempt| attempt.started).max();
        last_start <= failed().map(|attempt| attempt.finished).min()
    }

    pub fn refusals(&self) -> usize {
        let failures = self.failures().into_iter();
        let refused = failures.filter(|error| error.kind() == ErrorKind::ConnectionRefused);
        refused.count()
    }

    /// The backends that answered, in order, without repeats in a row.
    pub fn backends(&self) -> Vec<&str> {
        let results = self.attempts.iter().map(|each| each.result.as_deref());
        let mut names: Vec<&str> = results.filter_map(Result::ok).collect();
        names.dedup();
        names
    }
}
