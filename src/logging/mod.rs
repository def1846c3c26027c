//! The daemon's log. A caller only appends to a bounded buffer, and a thread of its own writes
//! that to stderr, so an output that is blocked, closed or full costs lines and never time.

mod outbox;
mod record;
mod scope;

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, Once, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

pub use self::scope::{about_port, inheriting};

use self::outbox::{Outbox, Source};
use self::record::Record;
use crate::config::LogFormat;
use crate::model::LogEvent;
use crate::sync::lock;

/// The `tracing` target of the per-connection log.
pub const ACCESS_TARGET: &str = "access";
const RECENT_EVENTS: usize = 100;

static AS_JSON: AtomicBool = AtomicBool::new(false);
static RECENT: Mutex<VecDeque<LogEvent>> = Mutex::new(VecDeque::new());
static OUTBOX: Mutex<Outbox> = Mutex::new(Outbox::new());
static FILLED: Condvar = Condvar::new();
static WRITTEN: Condvar = Condvar::new();

/// Starts logging. A second call only changes the format.
pub fn init(format: LogFormat) {
    static STARTED: Once = Once::new();
    set_format(format);
    STARTED.call_once(|| {
        let subscriber = tracing_subscriber::registry().with(Collector);
        if tracing::subscriber::set_global_default(subscriber).is_ok() {
            // Without the thread, lines are counted as dropped and `status` still has the events.
            let _ = std::thread::Builder::new()
                .name("log".into())
                .spawn(write_forever);
        }
    });
}

pub fn set_format(format: LogFormat) {
    AS_JSON.store(format == LogFormat::Json, Ordering::Relaxed);
}

/// The latest changes of state, oldest first, whether or not they could be written.
pub fn recent_events() -> Vec<LogEvent> {
    lock(&RECENT).iter().cloned().collect()
}

/// Lines that were over a rate limit, or that the output did not take.
pub fn dropped_lines() -> u64 {
    lock(&OUTBOX).dropped()
}

/// Waits until every line so far is written, but no longer than `limit`.
pub fn flush(limit: Duration) {
    drop(WRITTEN.wait_timeout_while(lock(&OUTBOX), limit, |outbox| !outbox.is_idle()));
}

fn format() -> LogFormat {
    match AS_JSON.load(Ordering::Relaxed) {
        true => LogFormat::Json,
        false => LogFormat::Text,
    }
}

struct Collector;

impl<S: Subscriber> Layer<S> for Collector {
    fn enabled(&self, metadata: &Metadata, _: Context<S>) -> bool {
        let target = metadata.target();
        let ours = target == ACCESS_TARGET || target.starts_with(env!("CARGO_CRATE_NAME"));
        ours && metadata.is_event() && *metadata.level() <= Level::INFO
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::INFO)
    }

    fn on_event(&self, event: &Event, _: Context<S>) {
        let metadata = event.metadata();
        let source = match metadata.target() {
            ACCESS_TARGET => Source::Access,
            // An event's name is its file and line.
            _ => Source::Statement(metadata.name()),
        };
        if !lock(&OUTBOX).admit(source, Instant::now()) {
            return FILLED.notify_one();
        }
        let record = Record::of(event, SystemTime::now());
        if source != Source::Access {
            let mut recent = lock(&RECENT);
            if recent.len() == RECENT_EVENTS {
                recent.pop_front();
            }
            recent.push_back(record.to_event());
        }
        let line = record.to_line(format());
        lock(&OUTBOX).push(source, &line);
        FILLED.notify_one();
    }
}

fn write_forever() {
    let mut torn = false;
    loop {
        let (mut text, losses) = next_batch();
        let lines_end = text.len();
        if losses > 0 {
            let message = format!(
                "{losses} log lines were dropped, because they came too fast or the output did \
                 not take them; check the disk, and whatever reads this log"
            );
            text += &Record::warning(message, SystemTime::now()).to_line(format());
        }
        // A line that a full disk cut short must not run into the next.
        torn = torn && write_stderr(b"\n") == 0;
        let written = write_stderr(text.as_bytes());
        if written > 0 {
            torn = text.as_bytes()[written - 1] != b'\n';
        }
        let unwritten = &text.as_bytes()[written.min(lines_end)..lines_end];
        let lost = unwritten.iter().filter(|byte| **byte == b'\n').count();
        let reported = if written == text.len() { losses } else { 0 };
        lock(&OUTBOX).finish(lost as u64, reported);
        WRITTEN.notify_all();
    }
}

fn next_batch() -> (String, u64) {
    let mut outbox = lock(&OUTBOX);
    loop {
        let now = Instant::now();
        if let Some(batch) = outbox.take(now) {
            return batch;
        }
        outbox = match outbox.next_report(now) {
            Some(wait) => {
                let woken = FILLED.wait_timeout(outbox, wait);
                woken.unwrap_or_else(PoisonError::into_inner).0
            }
            None => FILLED.wait(outbox).unwrap_or_else(PoisonError::into_inner),
        };
    }
}

/// Returns how many bytes went out. It avoids `std::io::stderr`, whose lock a blocked write holds.
fn write_stderr(bytes: &[u8]) -> usize {
    let stderr = rustix::stdio::stderr();
    let mut written = 0;
    while written < bytes.len() {
        match rustix::io::write(stderr, &bytes[written..]) {
            Ok(count) if count > 0 => written += count,
            Err(Errno::INTR) => {}
            Err(Errno::AGAIN) => {
                let _ = rustix::event::poll(&mut [PollFd::new(&stderr, PollFlags::OUT)], None);
            }
            _ => break,
        }
    }
    written
}
