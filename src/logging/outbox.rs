//! Which lines wait for the writer, and which are dropped. No I/O.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// The burst leaves room for the most backends to go down and come back at once.
const STATEMENT_LIMIT: Limit = Limit {
    burst: 600,
    per_second: 10,
    waiting_bytes: 512 << 10,
};
const ACCESS_LIMIT: Limit = Limit {
    burst: 20_000,
    per_second: 10_000,
    waiting_bytes: 1 << 20,
};
/// The least time between two lines that report losses.
const REPORT_INTERVAL: Duration = Duration::from_secs(5);

struct Limit {
    burst: u32,
    per_second: u32,
    waiting_bytes: usize,
}

/// Each source has a rate of its own, so one that repeats itself can't silence another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Access,
    /// One place in the code.
    Statement(&'static str),
}

impl Source {
    fn limit(self) -> Limit {
        match self {
            Self::Access => ACCESS_LIMIT,
            Self::Statement(_) => STATEMENT_LIMIT,
        }
    }
}

pub struct Outbox {
    text: String,
    access_bytes: usize,
    /// When each source will have its whole burst back.
    rested_at: BTreeMap<Source, Instant>,
    writing: bool,
    dropped: u64,
    reported: u64,
    reported_at: Option<Instant>,
}

impl Outbox {
    pub const fn new() -> Self {
        Self {
            text: String::new(),
            access_bytes: 0,
            rested_at: BTreeMap::new(),
            writing: false,
            dropped: 0,
            reported: 0,
            reported_at: None,
        }
    }

    /// Whether `source` is within its rate. If not, the line counts as dropped.
    pub fn admit(&mut self, source: Source, now: Instant) -> bool {
        let limit = source.limit();
        let cost = Duration::from_secs(1) / limit.per_second;
        let rested_at = self.rested_at.entry(source).or_insert(now);
        let debt = rested_at.saturating_duration_since(now) + cost;
        let admitted = debt <= cost * limit.burst;
        match admitted {
            true => *rested_at = now + debt,
            false => self.dropped += 1,
        }
        admitted
    }

    pub fn push(&mut self, source: Source, line: &str) {
        let waiting = match source {
            Source::Access => self.access_bytes,
            Source::Statement(_) => self.text.len() - self.access_bytes,
        };
        if waiting + line.len() > source.limit().waiting_bytes {
            self.dropped += 1;
            return;
        }
        if source == Source::Access {
            self.access_bytes += line.len();
        }
        self.text.push_str(line);
    }

    /// The text to write and the number of losses to report, if there is either.
    pub fn take(&mut self, now: Instant) -> Option<(String, u64)> {
        let mut losses = 0;
        if self.next_report(now) == Some(Duration::ZERO) {
            losses = self.dropped - self.reported;
            self.reported_at = Some(now);
        }
        self.writing = losses > 0 || !self.text.is_empty();
        self.access_bytes = 0;
        self.writing
            .then(|| (std::mem::take(&mut self.text), losses))
    }

    /// Ends the write that `take` began.
    pub fn finish(&mut self, lost: u64, reported: u64) {
        self.writing = false;
        self.dropped += lost;
        self.reported += reported;
    }

    /// The time until losses are to be reported, if there are any.
    pub fn next_report(&self, now: Instant) -> Option<Duration> {
        let due = self.reported_at.map_or(now, |at| at + REPORT_INTERVAL);
        (self.dropped > self.reported).then(|| due.saturating_duration_since(now))
    }

    pub fn is_idle(&self) -> bool {
        !self.writing && self.text.is_empty()
    }

    pub fn dropped(&self) -> u64 {
        self.dropped
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOISY: Source = Source::Statement("noisy");
    const QUIET: Source = Source::Statement("quiet");

    fn admitted(outbox: &mut Outbox, source: Source, now: Instant) -> usize {
        (0..50_000).filter(|_| outbox.admit(source, now)).count()
    }

    #[test]
    fn a_source_that_repeats_itself_is_limited_alone() {
        let (mut outbox, now) = (Outbox::new(), Instant::now());
        assert_eq!(admitted(&mut outbox, NOISY, now), 600);
        assert_eq!(admitted(&mut outbox, Source::Access, now), 20_000);
        assert!(outbox.admit(QUIET, now));

        let later = now + Duration::from_secs(1);
        assert_eq!(admitted(&mut outbox, NOISY, later), 10);
        assert_eq!(admitted(&mut outbox, Source::Access, later), 10_000);
    }

    #[test]
    fn a_backlog_of_access_lines_leaves_room_for_changes_of_state() {
        let mut outbox = Outbox::new();
        let line = "x".repeat(1023) + "\n";
        (0..2000).for_each(|_| outbox.push(Source::Access, &line));
        outbox.push(QUIET, "took the VIP\n");

        let (text, losses) = outbox.take(Instant::now()).unwrap();
        assert!(text.ends_with("took the VIP\n"));
        assert_eq!((text.lines().count(), losses), (1025, 976));
    }

    #[test]
    fn losses_are_reported_until_a_report_gets_out() {
        let (mut outbox, now) = (Outbox::new(), Instant::now());
        outbox.push(QUIET, "one\n");
        assert_eq!(outbox.take(now), Some(("one\n".into(), 0)));
        outbox.finish(1, 0);
        assert_eq!(outbox.take(now), Some((String::new(), 1)));
        outbox.finish(0, 0);

        assert_eq!(outbox.take(now), None, "a broken output must not spin");
        assert_eq!(outbox.take(now + REPORT_INTERVAL), Some((String::new(), 1)));
        outbox.finish(0, 1);
        assert_eq!((outbox.next_report(now), outbox.dropped()), (None, 1));
    }
}
