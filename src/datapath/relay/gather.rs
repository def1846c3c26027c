//! Decides when a stream is fast enough to let its bytes gather in the kernel.
//!
//! An apiserver writes a large reply 16 KiB at a time, and waking for each piece costs more than
//! moving it. The price is that the reply's last bytes wait for up to one period.

use std::time::{Duration, Instant};

/// The longest that bytes are left to gather, and the span over which speed is judged.
const PERIOD: Duration = Duration::from_millis(2);
/// A stream is fast for as long as it moves this much within a period.
const FAST_BYTES: usize = 256 << 10;
/// A client that awaits each small reply looks fast too, and would stall in every period. So
/// bytes earn credit, and a wait that gathers little costs this much of it.
const STALL_PRICE: usize = 8 << 20;
const MOST_CREDIT: usize = 4 * STALL_PRICE;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Pace {
    /// Every byte is passed on as it arrives.
    Prompt,
    Gathered,
}

pub(super) struct Gathering {
    pace: Pace,
    period_end: Instant,
    /// Bytes moved in this period.
    moved: usize,
    credit: usize,
}

impl Gathering {
    pub fn new(now: Instant) -> Self {
        Self {
            pace: Pace::Prompt,
            period_end: now,
            moved: 0,
            credit: 0,
        }
    }

    /// When to fetch what has gathered, however little it is.
    pub fn deadline(&self) -> Option<Instant> {
        (self.pace == Pace::Gathered).then_some(self.period_end)
    }

    /// Counts bytes that were moved. Returns the new pace, if they change it.
    pub fn count(&mut self, bytes: usize, now: Instant) -> Option<Pace> {
        let is_over = now >= self.period_end;
        if is_over && self.pace == Pace::Prompt {
            self.start_period(now);
        }
        self.moved += bytes;
        self.credit = MOST_CREDIT.min(self.credit + bytes);
        if is_over && self.pace == Pace::Gathered && (1..FAST_BYTES).contains(&bytes) {
            self.credit = self.credit.saturating_sub(STALL_PRICE);
        }
        let pace = if self.moved >= FAST_BYTES && self.credit >= STALL_PRICE {
            self.start_period(now);
            Pace::Gathered
        } else if is_over {
            Pace::Prompt
        } else {
            self.pace
        };
        (std::mem::replace(&mut self.pace, pace) != pace).then_some(pace)
    }

    fn start_period(&mut self, now: Instant) {
        (self.period_end, self.moved) = (now + PERIOD, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PIECE: usize = 16 << 10;

    fn fast_stream(now: Instant) -> Gathering {
        let mut stream = Gathering::new(now);
        let changes = (0..STALL_PRICE / PIECE).map(|_| stream.count(PIECE, now));
        let first_change = changes.enumerate().find(|(_, change)| change.is_some());
        assert_eq!(first_change, Some((511, Some(Pace::Gathered))));
        stream
    }

    #[test]
    fn a_slow_stream_is_never_held_back_however_much_it_carries() {
        let start = Instant::now();
        let mut stream = Gathering::new(start);
        for step in 0..100_000 {
            assert_eq!(stream.count(PIECE, start + PERIOD * step / 15), None);
            assert_eq!(stream.deadline(), None);
        }
    }

    #[test]
    fn a_fast_stream_gathers_for_as_long_as_each_fetch_is_large() {
        let mut stream = fast_stream(Instant::now());
        for _ in 0..3 {
            let due = stream.deadline().unwrap();
            assert_eq!(stream.count(FAST_BYTES, due), None);
            assert_eq!(stream.deadline(), Some(due + PERIOD));
        }
        let due = stream.deadline().unwrap();
        assert_eq!(stream.count(FAST_BYTES - 1, due), Some(Pace::Prompt));
        assert_eq!(stream.deadline(), None);
    }

    #[test]
    fn a_client_that_awaits_each_small_reply_stalls_once_in_8_mib() {
        let mut now = Instant::now();
        let mut stream = Gathering::new(now);
        // However much it carried before.
        stream.count(1 << 30, now);
        let mut stalls = 0;
        for _ in 0..(800 << 20) / PIECE {
            stalls += usize::from(stream.deadline().is_some());
            now = stream.deadline().unwrap_or(now + PERIOD / 100);
            stream.count(PIECE, now);
        }
        assert_eq!(stalls, 103);
    }

    #[test]
    fn traffic_the_other_way_does_not_put_off_the_last_bytes() {
        let start = Instant::now();
        let mut stream = fast_stream(start);
        assert_eq!(stream.count(0, start + PERIOD / 2), None);
        assert_eq!(stream.deadline(), Some(start + PERIOD));
    }
}
