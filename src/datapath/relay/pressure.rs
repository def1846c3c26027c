//! The alarm that says that the relay is full, and who fills it.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::fairness::Tally;
use crate::model::{Alarm, AlarmKind};
use crate::sync::lock;

/// Longer than the time between two censuses of a full relay.
const LASTS: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Pressure(Mutex<Option<(Instant, String)>>);

impl Pressure {
    pub fn note(&self, connections: &Tally, lacks_resources: bool, now: Instant) {
        let Some(address) = connections.greediest() else {
            return;
        };
        let (own, of_network) = (connections.of(address), connections.of_network(address));
        let share = match of_network > own {
            true => format!("{address} has {own} and its /64 has {of_network}"),
            false => format!("{address} has {own}"),
        };
        let (state, fix) = match lacks_resources {
            true => (
                "is out of file descriptors or local ports",
                "raise the open-file limit or widen net.ipv4.ip_local_port_range",
            ),
            false => ("is full", "raise `maxConnections`"),
        };
        let message = format!(
            "the relay {state} with {} connections, of which {share}; new clients wait, or take \
             the place of a greedier address; if those connections are wanted, {fix}",
            connections.total()
        );
        *lock(&self.0) = Some((now, message));
    }

    pub fn alarm(&self, now: Instant) -> Option<Alarm> {
        let (at, message) = lock(&self.0).clone()?;
        let kind = AlarmKind::ConnectionLimit;
        (now < at + LASTS).then_some(Alarm { kind, message })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_alarm_ends_once_no_census_renews_it() {
        let (pressure, mut tally, now) = (Pressure::default(), Tally::default(), Instant::now());
        tally.add([192, 0, 2, 1].into(), 1);
        pressure.note(&tally, false, now);
        assert!(pressure.alarm(now + LASTS / 2).is_some());
        assert_eq!(pressure.alarm(now + LASTS), None);
    }
}
