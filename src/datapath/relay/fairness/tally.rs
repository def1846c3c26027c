//! Counts connections by address, and names the address that has more than its share.

use std::collections::{BTreeSet, HashMap};
use std::net::{IpAddr, Ipv6Addr};

/// With a smaller lead, two addresses would take one slot from each other in turn.
const LEAD: usize = 2;

/// An IPv6 host can have any number of addresses in its /64, so each /64 counts as one beside the
/// other networks. A whole cluster may share one too, so within it each address counts.
#[derive(Default)]
pub struct Tally {
    networks: Ranking,
    addresses: Ranking,
    total: usize,
}

/// Counts, in order within each group.
#[derive(Default)]
struct Ranking {
    counts: HashMap<IpAddr, usize>,
    order: BTreeSet<(Group, usize, IpAddr)>,
}

/// An address's network. The networks themselves are in no group.
type Group = Option<IpAddr>;

fn network_of(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V4(_) => address,
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
    }
}

impl Tally {
    pub fn add(&mut self, address: IpAddr, count: usize) {
        self.change(address, |old| old + count);
    }

    pub fn remove_one(&mut self, address: IpAddr) {
        self.change(address, |old| old - 1);
    }

    pub fn total(&self) -> usize {
        self.total
    }

    pub fn of(&self, address: IpAddr) -> usize {
        self.addresses.count(address)
    }

    pub fn of_network(&self, address: IpAddr) -> usize {
        self.networks.count(network_of(address))
    }

    /// The address with the most, in the network with the most.
    pub fn greediest(&self) -> Option<IpAddr> {
        self.addresses.top(Some(self.networks.top(None)?))
    }

    /// The address that should give one up for `newcomer`.
    pub fn greedier_than(&self, newcomer: IpAddr) -> Option<IpAddr> {
        let leads = |other: &IpAddr| self.of_network(*other) >= self.of_network(newcomer) + LEAD;
        self.greediest().filter(leads).or_else(|| {
            let neighbour = self.addresses.top(Some(network_of(newcomer)));
            neighbour.filter(|other| self.of(*other) >= self.of(newcomer) + LEAD)
        })
    }

    fn change(&mut self, address: IpAddr, new: impl Fn(usize) -> usize) {
        let network = network_of(address);
        self.networks.change(None, network, &new);
        self.addresses.change(Some(network), address, &new);
        self.total = new(self.total);
    }
}

impl Ranking {
    fn count(&self, key: IpAddr) -> usize {
        self.counts.get(&key).copied().unwrap_or(0)
    }

    fn top(&self, group: Group) -> Option<IpAddr> {
        let end = (group, usize::MAX, IpAddr::from([0; 4]));
        let (found, _, key) = self.order.range(..end).next_back()?;
        (*found == group).then_some(*key)
    }

    fn change(&mut self, group: Group, key: IpAddr, new: impl Fn(usize) -> usize) {
        let old = self.counts.remove(&key).unwrap_or(0);
        self.order.remove(&(group, old, key));
        if new(old) > 0 {
            self.counts.insert(key, new(old));
            self.order.insert((group, new(old), key));
        }
    }
}
