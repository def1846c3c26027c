//! Decides which connection gives way when the relay is full and a client needs room. It owns no
//! socket and reads no clock.

mod tally;

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};
use std::time::Instant;

pub use tally::Tally;

/// Where a connection is. The client tells it from a later one in the same slot.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Place {
    pub worker: usize,
    pub slot: usize,
    pub client: SocketAddr,
}

/// A connection, as a census found it.
#[derive(Debug, Clone, Copy)]
pub struct Occupant {
    pub place: Place,
    pub usage: Usage,
    pub last_active: Instant,
    /// It was taken for a witness, and is over the limit unless another gives way.
    pub is_surplus: bool,
}

/// From the last to give way to the first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Usage {
    Used,
    /// It has carried nothing, and is too young to be judged for that.
    Unproven,
    /// It has had time to carry a byte, and has carried none. A Kubernetes client speaks at once.
    Silent,
}

pub struct Shares {
    pub all: Tally,
    silent: Tally,
    /// With those that have just replaced silent ones.
    unproven: usize,
    /// The addresses that have a connection which has carried nothing.
    with_unused: HashSet<IpAddr>,
    /// Each address's connections, with the first to go at the end.
    occupants: HashMap<IpAddr, Vec<Occupant>>,
}

impl Shares {
    pub fn new(census: impl IntoIterator<Item = Occupant>) -> Self {
        let mut occupants: HashMap<IpAddr, Vec<Occupant>> = HashMap::new();
        for one in census {
            occupants
                .entry(one.place.client.ip())
                .or_default()
                .push(one);
        }
        let (mut all, mut silent, mut unproven) = (Tally::default(), Tally::default(), 0);
        let mut with_unused = HashSet::new();
        for (address, own) in &mut occupants {
            own.sort_unstable_by_key(|one| (one.usage, Reverse(one.last_active)));
            let count = |usage| own.iter().filter(|one| one.usage == usage).count();
            all.add(*address, own.len());
            silent.add(*address, count(Usage::Silent));
            unproven += count(Usage::Unproven);
            with_unused.extend((count(Usage::Used) < own.len()).then_some(*address));
        }
        Self {
            all,
            silent,
            unproven,
            with_unused,
            occupants,
        }
    }

    /// The connection that gives way to `newcomer`, which is then counted in its place. `usage` is
    /// that of the newcomer's own connection, while it has waited.
    pub fn make_room_for(&mut self, newcomer: IpAddr, usage: Usage) -> Option<Place> {
        // Silent ones go first, which also covers a flood that takes a new address each time.
        let deserves_silent =
            self.silent.of(newcomer) == 0 && self.all.of(newcomer) < self.silent.total();
        let silent = self.silent.greediest().filter(|_| deserves_silent);
        let address = silent.or_else(|| self.all.greedier_than(newcomer))?;
        // Beside such a flood, a busy address only looks the greediest.
        let unused = self.unproven + self.silent.total();
        // A flood from one address would otherwise end working connections until it had as many.
        let may_be_flood = match usage {
            Usage::Used => false,
            Usage::Unproven => self.silent.of(newcomer) > 0,
            Usage::Silent => self.with_unused.contains(&newcomer),
        };
        let is_fair = |one: &mut Occupant| {
            one.usage != Usage::Used || (!may_be_flood && unused < self.all.of(address))
        };
        let leaving = self.occupants.get_mut(&address)?.pop_if(is_fair)?;
        if leaving.usage == Usage::Silent {
            self.silent.remove_one(address);
            self.unproven += 1;
        }
        self.all.remove_one(address);
        self.all.add(newcomer, 1);
        if usage == Usage::Silent {
            self.with_unused.insert(newcomer);
        }
        Some(leaving.place)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::Usage::*;
    use super::*;

    /// Each connection's slot is its index, and an earlier one has been idle for longer.
    fn shares(connections: &[(&str, Usage)]) -> Shares {
        let start = Instant::now();
        let occupant = |(slot, (address, usage)): (usize, &(&str, Usage))| Occupant {
            place: Place {
                worker: 0,
                slot,
                client: SocketAddr::new(address.parse().unwrap(), 1),
            },
            usage: *usage,
            last_active: start + Duration::from_secs(slot as u64),
            is_surplus: false,
        };
        Shares::new(connections.iter().enumerate().map(occupant))
    }

    /// The slots that `newcomer` can take, one after another.
    fn taken(shares: &mut Shares, newcomer: &str) -> Vec<usize> {
        let next = || Some(shares.make_room_for(newcomer.parse().unwrap(), Used)?.slot);
        std::iter::from_fn(next).collect()
    }

    #[test]
    fn the_greediest_gives_up_its_idlest_until_the_shares_are_even() {
        let mut shares = shares(&[("192.0.2.1", Used); 5]);
        assert_eq!(taken(&mut shares, "192.0.2.1"), [0; 0]);
        assert_eq!(taken(&mut shares, "192.0.2.2"), [0, 1]);
        assert_eq!(taken(&mut shares, "192.0.2.1"), [0; 0]);
    }

    #[test]
    fn many_addresses_of_one_ipv6_network_count_as_one_beside_another() {
        let many = ["2001:db8::1", "2001:db8::2", "2001:db8::3", "2001:db8::4"];
        let mut shares = shares(&many.map(|address| (address, Used)));
        assert_eq!(taken(&mut shares, "2001:db8::5"), [0; 0]);
        assert_eq!(taken(&mut shares, "2001:db8:0:1::1").len(), 2);
    }

    #[test]
    fn within_one_ipv6_network_each_address_counts() {
        let mut shares = shares(&[("2001:db8::1", Used); 4]);
        assert_eq!(taken(&mut shares, "2001:db8::2"), [0, 1]);
    }

    #[test]
    fn silent_connections_go_before_those_of_a_busy_address() {
        let busy = ("2001:db8::1", Used);
        let mut shares = shares(&[busy, busy, busy, busy, ("2001:db8::2", Silent)]);
        assert_eq!(taken(&mut shares, "2001:db8::1"), [0; 0]);
        assert_eq!(taken(&mut shares, "2001:db8::3"), [4, 0]);
    }

    #[test]
    fn a_flood_from_new_addresses_takes_nothing_from_a_busy_one() {
        let busy = ("192.0.2.1", Used);
        let mut young = shares(&[busy, busy, ("192.0.2.2", Unproven), ("192.0.2.3", Unproven)]);
        assert_eq!(taken(&mut young, "192.0.2.4"), [0; 0]);

        let silent = ["192.0.2.2", "192.0.2.3", "192.0.2.4"].map(|one| (one, Silent));
        let mut many_silent = shares(&[[busy; 3], silent].concat());
        assert_eq!(taken(&mut many_silent, "192.0.2.2"), [0; 0]);

        let mut older = shares(&[busy, busy, ("192.0.2.2", Silent), ("192.0.2.3", Silent)]);
        let flood = ["192.0.2.4", "192.0.2.5", "192.0.2.6"];
        assert_eq!(flood.map(|one| taken(&mut older, one)).concat(), [3, 2]);
    }
}
