//! Waiting for conditions, so that no test depends on the speed of the machine.

use std::num::NonZeroU32;
use std::sync::LazyLock;
use std::thread::sleep;
use std::time::{Duration, Instant};

/// How long a test waits for something that should take a moment.
pub const PATIENCE: Duration = Duration::from_secs(30);
const STEP: Duration = Duration::from_millis(20);

/// A wait, times `$KUBEHA_LB_SLOWDOWN`, for a machine that is that much slower.
pub(super) fn scaled(limit: Duration) -> Duration {
    static SLOWDOWN: LazyLock<NonZeroU32> = LazyLock::new(|| {
        let factor = std::env::var("KUBEHA_LB_SLOWDOWN").unwrap_or_else(|_| "1".into());
        (factor.parse()).expect("KUBEHA_LB_SLOWDOWN must be a whole number, and at least 1")
    });
    limit * SLOWDOWN.get()
}

/// Returns the first value that `look` finds.
#[track_caller]
pub fn wait_for<T>(what: &str, look: impl FnMut() -> Option<T>) -> T {
    poll(PATIENCE, what, look)
}

#[track_caller]
pub fn eventually(what: &str, condition: impl FnMut() -> bool) {
    eventually_within(PATIENCE, what, condition);
}

#[track_caller]
pub fn eventually_within(limit: Duration, what: &str, mut condition: impl FnMut() -> bool) {
    poll(limit, what, || condition().then_some(()));
}

#[track_caller]
pub fn holds_for(span: Duration, what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    loop {
        let elapsed = start.elapsed();
        assert!(condition(), "stopped holding after {elapsed:.2?}: {what}");
        if elapsed >= span {
            return;
        }
        sleep(STEP);
    }
}

#[track_caller]
fn poll<T>(limit: Duration, what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let (start, limit) = (Instant::now(), scaled(limit));
    loop {
        // Read the clock first, so that a pause of this thread can't cause a failure.
        let last_look = start.elapsed() >= limit;
        if let Some(found) = look() {
            return found;
        }
        assert!(!last_look, "did not happen within {limit:?}: {what}");
        sleep(scaled(STEP));
    }
}
