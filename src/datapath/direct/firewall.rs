//! Which clients this node's input firewall keeps from the apiserver. It reads no clock.
//!
//! That firewall sees the apiserver's port. One that opens it only to the masters passes every
//! check and no client.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use super::markers::TRIAL_PORT;

/// How often the peers send a SYN in the name of each blocked client.
pub const TRIAL_INTERVAL: Duration = Duration::from_secs(1);
/// A client is no longer blocked when none of its SYNs has been dropped for this long.
const CLEAR_AFTER: Duration = Duration::from_secs(3);
/// A host that the relay doesn't serve either is no client, and must not keep the relay in use.
const GIVE_UP_AFTER: Duration = Duration::from_secs(120);
const MOST_CLIENTS: usize = 8;

#[derive(Debug, Default)]
pub struct Firewall(BTreeMap<IpAddr, Blocked>);

#[derive(Debug)]
struct Blocked {
    /// When it was last known to want the service.
    wanted: Instant,
    dropped: Instant,
}

impl Firewall {
    /// Takes in the sources of the SYNs that have lately gone missing in the firewall.
    pub fn review(
        &mut self,
        dropped: &[SocketAddr],
        is_served: impl Fn(IpAddr) -> bool,
        now: Instant,
    ) {
        for source in dropped {
            let has_room = self.0.len() < MOST_CLIENTS;
            match self.0.get_mut(&source.ip()) {
                Some(blocked) => blocked.dropped = now,
                None if has_room && source.port() != TRIAL_PORT => {
                    self.0.insert(
                        source.ip(),
                        Blocked {
                            wanted: now,
                            dropped: now,
                        },
                    );
                }
                None => {}
            }
        }
        self.0.retain(|client, blocked| {
            if is_served(*client) {
                blocked.wanted = now;
            }
            now < blocked.dropped + CLEAR_AFTER && now < blocked.wanted + GIVE_UP_AFTER
        });
    }

    pub fn blocked_clients(&self) -> Vec<IpAddr> {
        self.0.keys().copied().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLIENT: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(192, 0, 2, 50));

    /// For how many seconds a client stays blocked, if its trials fail for `failing` seconds.
    fn blocked_for(failing: u32, is_served: bool) -> u32 {
        let (mut firewall, start) = (Firewall::default(), Instant::now());
        firewall.review(&[(CLIENT, 40_000).into()], |_| is_served, start);
        let is_clear = |second: &u32| {
            let trial = (*second <= failing).then_some((CLIENT, TRIAL_PORT).into());
            firewall.review(
                trial.as_slice(),
                |_| is_served,
                start + TRIAL_INTERVAL * *second,
            );
            firewall.blocked_clients().is_empty()
        };
        (1..).find(is_clear).unwrap()
    }

    #[test]
    fn a_client_is_blocked_until_a_trial_passes() {
        assert_eq!(blocked_for(0, true), 3);
        assert_eq!(blocked_for(1000, true), 1003);
    }

    #[test]
    fn a_host_that_nobody_serves_is_given_up() {
        assert_eq!(blocked_for(1000, false), 120);
    }
}
