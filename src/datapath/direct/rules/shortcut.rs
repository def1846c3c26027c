//! A faster first hop, in a `netdev` table: a packet of an open connection goes to the likely owner
//! as it comes in, without conntrack, routing or a copy.
//!
//! These rules can't tell whether this node serves the connection itself. If it does, the packet
//! comes back as a copy. Without them, every packet takes the ordinary rules.

use std::net::IpAddr;
use std::time::Duration;

use pnet_packet::tcp::TcpFlags::SYN;

use super::sets::{self, ALIVE, CLIENT, PORT};
use super::{Builder, Ruleset, chain_of, selector};
use crate::datapath::direct::markers::{self, STEERED};
use crate::datapath::direct::plan::{Plan, PlannedNode};
use crate::net::nftables::{Field, Filler, Hook, Key, Rule, Set};
use crate::pool::Method;

const ALIVE_LIFE: Duration = Duration::from_secs(2);

impl Ruleset {
    pub fn shortcut(plan: &Plan) -> Self {
        let alive = Set {
            name: ALIVE.into(),
            key: vec![Key::Port],
            filler: Filler::Rules(ALIVE_LIFE),
        };
        let sticky = plan.nodes.iter().filter(|_| plan.sticky_expire.is_some());
        let sets = sticky
            .map(|node| sets::sticky_set(node.address))
            .chain([alive]);
        let mut builder = Builder {
            plan,
            chains: Vec::new(),
        };
        if let (Some(choice), Some(link_index)) = (&plan.choice, plan.link_index) {
            let hashed =
                (choice.method != Method::Rotation).then_some((choice.method, &choice.slots[..]));
            builder.add_shortcut(hashed, link_index);
        }
        Self {
            sets: sets.collect(),
            chains: builder.chains,
        }
    }
}

impl Builder<'_> {
    fn add_shortcut(&mut self, hashed: Option<(Method, &[IpAddr])>, link_index: u32) {
        let (plan, me) = (self.plan, self.plan.me().address);
        let rule = || Rule::in_netdev(me);
        let mut ingress = Vec::new();
        for service in &plan.services {
            // The frames of a VLAN on top of the interface pass here too, and would keep their tag.
            let ours = rule()
                .if_toward(*service)
                .if_untagged()
                .if_for_this_host()
                .if_unfragmented();
            ingress.push(ours.if_flags(0, SYN).if_in(PORT, ALIVE).goto("guess"));
            // Only a daemon that lives gets answers to probes.
            let answer = rule()
                .if_from(service.ip())
                .if_ttl_in(markers::LISTENING..=markers::CLOSED);
            ingress.push(answer.refresh_in(ALIVE, &[Field::SourcePort]));
        }
        let mut guess = vec![rule().if_ttl_in(markers::ANY).accept()];
        guess.extend(
            plan.nodes
                .iter()
                .map(|node| rule().if_from(node.address).accept()),
        );
        for PlannedNode {
            address,
            answers,
            is_on_link,
            ..
        } in plan.nodes.iter().cloned()
        {
            let name = chain_of("ask", address);
            let send = rule().set_ttl(STEERED + 1).forward_to(address, link_index);
            let is_reachable = address != me && answers && is_on_link;
            self.chain(&name, Vec::from_iter(is_reachable.then_some(send)));
            if plan.sticky_expire.is_some() {
                guess.push(rule().if_in(CLIENT, &sets::sticky(address)).goto(&name));
            }
        }
        // With stickiness, the ordinary rules may know better than the hash.
        if let Some((method, slots)) = hashed.filter(|_| plan.sticky_expire.is_none()) {
            let chains = slots.iter().map(|node| chain_of("ask", *node));
            guess.push(rule().goto_one_of(selector(method), chains.collect()));
        }
        self.base_chain("ingress", Hook::Ingress(plan.interface.clone()), ingress);
        self.chain("guess", guess);
    }
}
