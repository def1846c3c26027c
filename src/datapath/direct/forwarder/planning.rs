//! Brings the rules, and the kernel's copy of the stick table, up to date.

use std::io;
use std::net::IpAddr;
use std::time::Instant;

use super::{Forwarder, RETRY_INTERVAL};
use crate::datapath::direct::context::Context;
use crate::datapath::direct::host::{INTERVAL, Reach};
use crate::datapath::direct::kernel;
use crate::datapath::direct::plan::{self, NodeState, Plan};
use crate::datapath::direct::settings::Node;
use crate::datapath::direct::stickiness::{self, StickSets};
use crate::datapath::direct::table::{Applied, RuleTable};
use crate::model::PathCause;
use crate::pool::{BackendId, Moves};

impl Forwarder {
    pub(super) fn replan(&mut self, context: &mut Context, now: Instant) {
        self.needs_plan = false;
        let targets = context.pool.decide(|balancer| balancer.targets());
        let own_blocked = self.firewall.blocked_clients();
        let state = |node| {
            let address = Node::address_like(node, self.me)?;
            let (probed, peer) = (self.probes.nodes.get(&address)?, context.peer(node));
            let blocked = match peer.and_then(|peer| peer.direct.as_ref()) {
                _ if address == self.me => &own_blocked[..],
                Some(view) => &view.blocked_clients,
                None => &[],
            };
            Some(NodeState {
                node,
                address,
                reach: match probed.host.reach() {
                    // A backup's rules choose only for its own clients, which need no steering.
                    // On the relay they would not outlive the next move.
                    Reach::Unknown if !context.is_holder => Reach::Answers { is_listening: true },
                    reach => reach,
                },
                is_silent: probed.silent_since().is_some(),
                dialled: probed.dial.result,
                is_connected: address == self.me || peer.is_some(),
                blocked_client: blocked
                    .iter()
                    .copied()
                    .find(|client| client.is_ipv4() == self.me.is_ipv4()),
                lacks_gateway: peer.is_some_and(|peer| peer.lacks_gateway),
                backend: plan::backend_at(node, &targets),
            })
        };
        let nodes: Vec<NodeState> = context.nodes.iter().filter_map(state).collect();
        let offer = context
            .pool
            .decide(|balancer| balancer.offer(|backend| plan::is_eligible(backend, &nodes), now));
        let decision = match plan::obstacle(&context.settings, &context.peers, self.me) {
            Some(obstacle) => Err(obstacle),
            None => plan::choose(offer.as_ref(), &nodes, &targets),
        };
        self.is_offer_changing = offer.is_some_and(|offer| offer.is_changing);
        self.relay_cause = decision.as_ref().err().cloned();
        let (choice, keepers) = decision.ok().unzip();
        let keepers = keepers.unwrap_or_default();
        let link = self.links.link_named(&context.settings.interface).ok();
        let subnets = link
            .as_ref()
            .and_then(|link| self.links.addresses_on(link).ok());
        let subnets = subnets.unwrap_or_default();
        let bridges = self.links.bridges().unwrap_or_default();
        let plan = Plan {
            bridge_mac: bridges
                .iter()
                .find(|one| Some(*one) == link.as_ref())
                .and_then(|bridge| bridge.mac),
            link_index: link.map(|link| link.index),
            services: self.services.clone(),
            interface: context.settings.interface.clone(),
            nodes: nodes
                .iter()
                .map(|node| node.planned(&keepers, &subnets))
                .collect(),
            choice,
            sticky_expire: context.settings.sticky_expire,
            listens_on_vip: context.settings.listens_on_vip,
            watches_firewall: nodes.iter().any(|node| node.blocked_client.is_some()),
        };
        let backend_of = |node: &NodeState| (node.address, node.backend.as_ref().map(|one| one.id));
        let backends: Vec<_> = nodes.iter().map(backend_of).collect();
        // New rules would hide that another program has replaced the sets.
        self.look_for_damage(now);
        let has_same_sets = self
            .table
            .plan()
            .is_some_and(|old| old.sticky_expire == plan.sticky_expire);

        if self.apply(plan, context, now)
            && !(has_same_sets && self.stick_sets.as_ref() == Some(&backends))
        {
            let is_right = self.on_stick_sets(&backends, context, |sets| sets.reconcile(now));
            self.stick_sets = is_right.then_some(backends);
        }
    }

    /// Returns whether the rules are in.
    fn apply(&mut self, plan: Plan, context: &mut Context, now: Instant) -> bool {
        let old = self.table.plan();
        let was_in_doubt = old.is_none_or(|old| plan.watches_firewall && !old.watches_firewall);
        let had_rules = old.is_some();
        let answered = |address| {
            old.is_some_and(|old| {
                old.nodes
                    .iter()
                    .any(|node| node.address == address && node.answers)
            })
        };
        let lost = plan
            .nodes
            .iter()
            .filter(|node| !node.answers && answered(node.address));
        let lost: Vec<IpAddr> = lost.map(|node| node.address).collect();
        // A chain that is written again keeps its former interface too.
        let hook = |plan: &Plan| (plan.link_index, plan.interface.clone());
        if self.shortcut.plan().map(hook) != Some(hook(&plan)) && self.shortcut.exists() {
            let _ = self.shortcut.remove();
        }
        // First, so that it never sends packets to a node that the other table has given up.
        match self.shortcut.apply(plan.clone()) {
            Ok(Applied::Created) => self.stick_sets = None,
            Ok(Applied::Updated | Applied::Unchanged) => {}
            Err(_) => drop(self.shortcut.remove()),
        }
        match self.table.apply(plan) {
            Ok(applied) => {
                if applied == Applied::Created {
                    self.stick_sets = None;
                }
                if !had_rules {
                    self.remove_superseded_tables();
                    // Nothing was answered while the rules were gone, and they steer nothing
                    // until a probe has shown that the daemon lives.
                    self.probes.hurry(now);
                }
                lost.into_iter()
                    .for_each(|node| self.connections.restart_handshakes_with(node));
                if was_in_doubt {
                    let open = self.connections.open().map(|entry| entry.connection);
                    context.resets.prompt(open.collect(), now);
                }
                self.failures = 0;
            }
            Err(error) => {
                self.failures += 1;
                self.next_attempt = now
                    + if self.failures < 4 {
                        INTERVAL
                    } else {
                        RETRY_INTERVAL
                    };
                self.relay_cause = Some((PathCause::Kernel, kernel::refusal(&error)));
            }
        }
        self.has_rules()
    }

    /// A table bears the name of the first VIP, which may have been another before a restart.
    fn remove_superseded_tables(&self) {
        let tables = self.services[1..]
            .iter()
            .filter_map(|service| RuleTable::open(*service).ok());
        for mut table in tables.filter(RuleTable::exists) {
            let _ = table
                .open_shortcut()
                .and_then(|mut shortcut| shortcut.remove());
            let _ = table.remove();
        }
    }

    pub fn follow_stick_entries(&mut self, moves: &Moves, context: &Context, now: Instant) {
        let is_right = match (moves, &self.stick_sets) {
            (Moves::Listed(moves), Some(nodes)) => {
                self.on_stick_sets(nodes, context, |sets| sets.follow(moves, now))
            }
            _ => false,
        };
        self.stick_sets.take_if(|_| !is_right);
    }

    /// Returns whether `change` succeeded in each table that has such sets.
    fn on_stick_sets(
        &self,
        nodes: &[(IpAddr, Option<BackendId>)],
        context: &Context,
        change: impl Fn(StickSets) -> io::Result<()>,
    ) -> bool {
        let has_sets = |table: &&RuleTable| {
            table
                .plan()
                .is_some_and(|plan| plan.sticky_expire.is_some())
        };
        let mut tables = [&self.shortcut, &self.table].into_iter().filter(has_sets);
        self.has_rules()
            && tables.all(|table| {
                change(StickSets {
                    table,
                    pool: &context.pool,
                    nodes,
                })
                .is_ok()
            })
    }

    /// Keeps stickiness across a restart, even one of every node at once.
    pub(super) fn restore_stick_entries(&self, context: &Context, now: Instant) {
        let Some(expire) = context.settings.sticky_expire else {
            return;
        };
        let targets = context.pool.decide(|balancer| balancer.targets());
        for node in &context.nodes {
            let address = node.address_like(self.me);
            if let Some((address, backend)) = address.zip(plan::backend_at(node, &targets)) {
                let entries = stickiness::left_over(&self.table, address, &backend.name, expire);
                context.pool.learn_stick_entries(&entries, now);
            }
        }
    }
}
