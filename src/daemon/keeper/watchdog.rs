//! Tells a stuck relay from a busy one.

/// Looks are half a second apart. Counting them, not the time, excuses a paused process.
const MOST_LOOKS_WITHOUT_PROGRESS: u32 = 8;

#[derive(Debug, Default)]
pub(in crate::daemon) struct Watchdog {
    progress: u64,
    looks_without_progress: u32,
}

impl Watchdog {
    pub fn observe(&mut self, progress: u64) {
        self.looks_without_progress =
            match std::mem::replace(&mut self.progress, progress) == progress {
                true => self.looks_without_progress.saturating_add(1),
                false => 0,
            };
    }

    pub fn is_stalled(&self) -> bool {
        self.looks_without_progress >= MOST_LOOKS_WITHOUT_PROGRESS
    }
}
