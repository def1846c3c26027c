//! The election's alarm clock.
//!
//! tokio's timer wakes its thread twice for a sleep of over 64 ms, and an idle holder's cost is
//! nearly all in waking up.

use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};
use tokio::io::unix::AsyncFd;

use crate::sys;

pub(super) struct Timer(AsyncFd<OwnedFd>);

impl Timer {
    pub fn open() -> io::Result<Self> {
        let flags = TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC;
        sys::register(timerfd_create(TimerfdClockId::Monotonic, flags)?).map(Self)
    }

    /// Safe to cancel, but the next sleep may then end early.
    pub async fn sleep_until(&self, deadline: Instant) {
        // Zero would turn it off.
        let time = (deadline - Instant::now()).max(Duration::from_nanos(1));
        let setting = Itimerspec {
            it_interval: Timespec::default(),
            it_value: time.try_into().expect("an instant fits a timespec"),
        };
        timerfd_settime(&self.0, TimerfdTimerFlags::empty(), &setting)
            .expect("it fails only on bad arguments");
        // Setting it clears its count, so it never needs reading.
        if let Ok(mut rung) = self.0.readable().await {
            rung.clear_ready();
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::timeout;

    use super::*;

    const LONG: Duration = Duration::from_secs(10);

    #[tokio::test]
    async fn each_sleep_lasts_until_its_own_deadline_even_a_past_one() {
        let timer = Timer::open().unwrap();
        let far = timer.sleep_until(Instant::now() + LONG * 6);
        assert!(timeout(Duration::from_millis(5), far).await.is_err());
        for milliseconds in [20, 0, 20] {
            let deadline = Instant::now() + Duration::from_millis(milliseconds);
            timeout(LONG, timer.sleep_until(deadline)).await.unwrap();
            assert!(Instant::now() >= deadline);
        }
    }
}
