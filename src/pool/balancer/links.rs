//! Works out whose link drops large packets, from the trials of all nodes.
//!
//! One node's trials can't. They don't test the way back, since their answers are small, and a
//! trial of the backend on the same host crosses no link at all.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::Balancer;
use super::member::{Link, Member};
use crate::model::{BackendView, Health};

/// What the other nodes say, and what this one is to its clients.
#[derive(Debug, Default)]
pub struct Surroundings {
    /// Each peer's address, and its view of the backends.
    pub peers: Vec<(IpAddr, BTreeMap<String, BackendView>)>,
    /// This node chooses for direct clients, whose replies come straight from the backend's host.
    pub steers: bool,
}

/// One node's views of the backends on other hosts, in the order of the members.
type Row = Vec<Option<BackendView>>;

impl Balancer {
    /// This host's own link drops the large packets that it sends.
    pub fn is_link_narrow(&self) -> bool {
        self.is_link_narrow
    }

    pub(super) fn review_links(&mut self) {
        let Surroundings { peers, steers } = &self.surroundings;
        let is_on = |member: &Member, host: IpAddr| {
            (member.target.as_ref()).is_some_and(|target| target.address.ip() == host)
        };
        let own_view = |one: &Member| {
            let health = one.report.health;
            (!one.report.is_local).then(|| BackendView {
                health,
                ..one.view()
            })
        };
        let mut rows: Vec<Row> = vec![self.members.iter().map(own_view).collect()];
        for (host, views) in peers {
            let view = |one: &Member| views.get(&one.config.name).filter(|_| !is_on(one, *host));
            rows.push(self.members.iter().map(|one| view(one).copied()).collect());
        }
        let at_fault: Vec<bool> = rows
            .iter()
            .map(|row| sends_badly(row, &rows, is_lost))
            .collect();
        self.is_link_narrow = at_fault[0];
        // Our trials are not all confirmed at the same moment.
        let may_be_ours = sends_badly(&rows[0], &rows, |view| view.doubts_large_packets);

        for (index, member) in self.members.iter_mut().enumerate() {
            let mut hosts = peers.iter().zip(&at_fault[1..]);
            let from_peers = rows[1..].iter().filter_map(|row| row[index]);
            member.link = match member.report.is_local {
                false if hosts.any(|((host, _), is_bad)| *is_bad && is_on(member, *host)) => {
                    Link::Narrow
                }
                // Our link matters to our own backend only if its replies leave the host,
                true if *steers && (at_fault[0] || all_of_several(from_peers, is_lost)) => {
                    Link::Narrow
                }
                // and then it doesn't matter to the others' replies.
                false
                    if *steers
                        && (at_fault[0] || (may_be_ours && member.taken_out_at.is_none())) =>
                {
                    Link::Excused
                }
                _ => Link::AsTried,
            };
        }
    }
}

fn is_lost(view: BackendView) -> bool {
    view.loses_large_packets
}

/// Its large packets reach no other host, though another node's reach one of those.
fn sends_badly(row: &Row, rows: &[Row], is_lost: fn(BackendView) -> bool) -> bool {
    let is_fine = |view: BackendView| view.health == Health::Ready && !view.doubts_large_packets;
    let is_reached = |index: usize| rows.iter().any(|other| other[index].is_some_and(is_fine));
    all_of_several(row.iter().flatten().copied(), is_lost)
        && (0..row.len()).any(|index| row[index].is_some() && is_reached(index))
}

/// One path alone doesn't show which of its ends is at fault.
fn all_of_several(
    mut views: impl Iterator<Item = BackendView> + Clone,
    is_lost: fn(BackendView) -> bool,
) -> bool {
    views.clone().count() > 1 && views.all(is_lost)
}
