//! The daemon's part in `nodes: auto`: each node runs the production membership too.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use kubeha_lb::config::{Config, Node, Nodes};
use kubeha_lb::election::Event;
use kubeha_lb::model::{MemberRecord, MemberState};
use kubeha_lb::peers::membership::{Kept, Membership};

use super::config::{VIP, name};
use super::{Bug, Lan, address, index, ms};

#[derive(Default)]
pub struct Members {
    /// Absent while the daemon is not running, and with a list.
    membership: Option<Membership>,
    /// Its state directory.
    pub stored: Vec<MemberRecord>,
    /// The hosts that it has dialled since the last tick.
    pub(super) leads: Vec<usize>,
    /// The peers that its membership has been told are connected.
    connected: Vec<usize>,
}

impl Lan {
    /// By number, this node included.
    pub fn members_of(&self, node: usize) -> Vec<usize> {
        let nodes = self.nodes[node].config.nodes.iter();
        nodes.map(|member| index(member.address.0)).collect()
    }

    pub fn forget(&mut self, on: usize, node: usize) -> Result<(), Kept> {
        let membership = self.nodes[on].members.membership.as_mut();
        let outcome = membership.expect("it runs").forget(self.now, &name(node));
        self.follow_members(on);
        outcome
    }

    /// What the node runs, given the file and the members that it knows.
    pub(super) fn running_config(&self, node: usize) -> Arc<Config> {
        let file = self.file.read_on(node);
        let Some(membership) = &self.nodes[node].members.membership else {
            return file;
        };
        let nodes = Nodes::auto();
        Arc::new(
            Config {
                nodes,
                ..Config::clone(&file)
            }
            .with_members(membership.members()),
        )
    }

    pub(super) fn start_members(&mut self, node: usize) {
        let (me, members) = (
            Node::new(name(node), address(node)),
            &mut self.nodes[node].members,
        );
        let stored = members.stored.clone();
        members.membership =
            (self.file.is_auto).then(|| Membership::new(self.now, me, vec![VIP], stored));
    }

    pub(super) fn end_members(&mut self, node: usize) {
        let members = &mut self.nodes[node].members;
        (members.membership, members.connected, members.leads) = (None, Vec::new(), Vec::new());
    }

    pub(super) fn follow_lead(&mut self, node: usize, lead: IpAddr) {
        let service = SocketAddr::new(lead, self.nodes[node].config.port);
        let (host, _) = self.dial(node, service);
        if host != node && self.nodes[host].is_running() && self.bug != Some(Bug::NeverDials) {
            self.nodes[node].members.leads.push(host);
            self.nodes[node].has_news = true;
        }
    }

    pub(super) fn introduce(&mut self, node: usize) {
        for other in self.all() {
            let is_heard =
                other != node && self.shares_link(node, other) && self.passes(node, other);
            if is_heard && self.bug != Some(Bug::NeverIntroduces) {
                self.send_datagram(node, other, Event::Introduced(address(node)));
            }
        }
    }

    /// The channel from `peer` is open, and brings its records.
    pub(super) fn hear_members(&mut self, node: usize, peer: usize) {
        let Some(theirs) = &self.nodes[peer].members.membership else {
            return;
        };
        let (mut records, is_running) = (theirs.records(), self.nodes[node].is_running());
        if self.bug == Some(Bug::SendsNoRemovals) {
            records.retain(|record| record.state == MemberState::Member);
        }
        let members = &mut self.nodes[node].members;
        let Some(membership) = members.membership.as_mut().filter(|_| is_running) else {
            return;
        };
        if !members.connected.contains(&peer) {
            members.connected.push(peer);
            membership.on_connected(self.now, &name(peer), address(peer));
        } else if membership.records() == records {
            return;
        }
        membership.merge(self.now, records);
        self.follow_members(node);
    }

    pub(super) fn lose_member(&mut self, node: usize, peer: usize) {
        let members = &mut self.nodes[node].members;
        if let Some(membership) = &mut members.membership {
            members.connected.retain(|it| *it != peer);
            membership.on_disconnected(&name(peer));
            self.follow_members(node);
        }
    }

    pub(super) fn review_members(&mut self, node: usize) {
        if self.nodes[node].members.membership.is_none() {
            return;
        }
        let answers = |host: &usize| {
            let state = &self.nodes[*host];
            let is_reachable = self.carries_ip(node, *host) && self.carries_ip(*host, node);
            is_reachable && !state.powered_off
        };
        let apiservers: Vec<IpAddr> = self.all().filter(answers).map(address).collect();
        let members = &mut self.nodes[node].members;
        members.leads.clear();
        let membership = members.membership.as_mut().expect("it was just seen");
        membership.on_tick(self.now, &apiservers);
        self.follow_members(node);
    }

    fn follow_members(&mut self, node: usize) {
        let state = &mut self.nodes[node];
        let membership = state.members.membership.as_mut().expect("it runs");
        if membership.take_news() {
            state.members.stored = membership.records();
        }
        if membership.members() != *state.config.nodes {
            let config = self.running_config(node);
            self.nodes[node].config = config.clone();
            let members = self.members_of(node);
            self.note(format_args!("node {node} has the members {members:?}"));
            self.send(node, ms(0), Event::Reload(config));
        }
    }
}
