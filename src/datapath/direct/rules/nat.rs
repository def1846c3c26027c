//! The chains that hand a connection to an apiserver: this node's for a steered SYN, and any
//! node's for a client on this host or in one of its pods.

use std::net::SocketAddr;
use std::time::Duration;

use libc::{NF_INET_LOCAL_IN, NF_INET_LOCAL_OUT, NF_INET_POST_ROUTING, NF_INET_PRE_ROUTING};
use pnet_packet::tcp::TcpFlags::{FIN, RST, SYN};

use super::sets::*;
use super::{Builder, chain_of};
use crate::datapath::direct::markers::{COPIED, STEERED, TRIAL_PORT};
use crate::model::WITNESS_MARK;
use crate::net::conntrack::{event, status};
use crate::net::nftables::{Field, Hook, Rule};
use crate::pool::Method;

/// Ahead of kube-proxy's chains.
const DNAT_PRIORITY: i32 = libc::NF_IP_PRI_NAT_DST - 10;
const SNAT_PRIORITY: i32 = libc::NF_IP_PRI_NAT_SRC - 10;
const AFTER_DNAT: i32 = libc::NF_IP_PRI_NAT_DST + 5;
/// nftables can't see a connection's TCP state, but its timeout gives it away. By default that is
/// at least five minutes while it is open, at most two once it closes, and at most 30 s after both
/// FINs or a reset. With other settings, a close is found by the next refresh.
const CLOSING: Duration = Duration::from_secs(125);
const LAST_STEP: Duration = Duration::from_secs(35);

impl Builder<'_> {
    pub(super) fn add_nat(&mut self) {
        let plan = self.plan;
        let me = plan.me();
        let own_server = me.port.map(|port| SocketAddr::new(me.address, port));
        let mut prerouting = self.skip_bridged_frames();
        let [mut output, mut input, mut postrouting] = [const { Vec::new() }; 3];
        for service in &plan.services {
            let opening = || self.rule().if_toward(*service).if_opening();
            prerouting.extend(own_server.map(|server| {
                opening()
                    .if_ttl(STEERED)
                    .set_events(event::ASSURED | event::DESTROY)
                    .dnat_to(server)
            }));
            if plan.choice.is_some() {
                let routed = opening()
                    .if_in(PORT, ALIVE)
                    .unless_from_interface(&plan.interface);
                prerouting.push(routed.unless_in(CLIENT, UNFORWARDED).goto("from_pod"));
                output.push(self.rule().if_marked(WITNESS_MARK).accept());
                output.push(opening().if_in(PORT, ALIVE).goto("from_here"));
            }
            let ours = || self.rule().if_status(status::DNAT).if_dialled(*service);
            input.push(ours().goto("admitted"));
            // With our address as the source, the replies are sure to come back through here.
            postrouting.push(
                ours()
                    .unless_from_local()
                    .delete_from(UNFORWARDED, CLIENT)
                    .snat_to(me.address),
            );
        }
        self.base_chain(
            "nat_prerouting",
            Hook::Nat(NF_INET_PRE_ROUTING, DNAT_PRIORITY),
            prerouting,
        );
        self.base_chain(
            "nat_output",
            Hook::Nat(NF_INET_LOCAL_OUT, DNAT_PRIORITY),
            output,
        );
        self.base_chain(
            "nat_input",
            Hook::Nat(NF_INET_LOCAL_IN, SNAT_PRIORITY),
            input,
        );
        self.base_chain(
            "nat_postrouting",
            Hook::Nat(NF_INET_POST_ROUTING, SNAT_PRIORITY),
            postrouting,
        );
        self.add_local_clients();
        self.add_admission();
        plan.services
            .iter()
            .for_each(|service| self.add_closing(*service));
    }

    fn add_local_clients(&mut self) {
        let plan = self.plan;
        let Some(choice) = &plan.choice else {
            return;
        };
        for node in &plan.nodes {
            if let Some(port) = node.port {
                let rule = self
                    .rule()
                    .set_events(event::PROTOINFO | event::DESTROY)
                    .dnat_to((node.address, port).into());
                self.chain(&chain_of("connect", node.address), vec![rule]);
            }
        }
        let mut slots = choice.slots.clone();
        // Each node has a counter of its own, and they must not all start with the same backend.
        if choice.method == Method::Rotation {
            let own = slots.iter().position(|node| *node == plan.me().address);
            slots.rotate_left(own.filter(|place| *place < plan.nodes.len()).unwrap_or(0));
        }
        let rules = self.choose("connect", choice, &slots);
        self.chain("from_here", rules);
        let rules = vec![
            self.rule().add_to(UNFORWARDED, CLIENT),
            self.rule().goto("from_here"),
        ];
        self.chain("from_pod", rules);
    }

    /// Follows a steered SYN from the DNAT through the input firewall.
    fn add_admission(&mut self) {
        let rule = || self.rule();
        let mut translated = vec![rule().unless_status(status::DNAT).accept()];
        for service in &self.plan.services {
            let steered = rule().if_ttl(STEERED).unless_status(status::CONFIRMED);
            translated.push(steered.if_dialled(*service).goto("admit"));
            let closing = rule()
                .if_expires_within(CLOSING)
                .if_to(self.plan.me().address)
                .if_flags(0, SYN);
            translated.push(
                closing
                    .if_dialled(*service)
                    .goto(&chain_of("closing", service.ip())),
            );
        }
        let admit = vec![
            rule()
                .if_any_socket()
                .add_to(IN_FIREWALL, CLIENT_PORT)
                .accept(),
            rule().if_any_socket().accept(),
            // A crashed apiserver would refuse it. Left unanswered, it is sent again, and by then
            // the holder knows.
            rule().drop(),
        ];
        let admitted = vec![
            rule().delete_from(IN_FIREWALL, CLIENT_PORT),
            rule().delete_from(UNFORWARDED, CLIENT),
            rule().if_ttl(STEERED).if_from_port(TRIAL_PORT).drop(),
        ];
        self.base_chain(
            "translated",
            Hook::Filter(NF_INET_PRE_ROUTING, AFTER_DNAT),
            translated,
        );
        self.chain("admit", admit);
        self.chain("admitted", admitted);
    }

    /// For the packets of a connection that conntrack takes to be half open, closing or closed.
    fn add_closing(&mut self, service: SocketAddr) {
        let rule = || self.rule();
        // An event for each step of a close would cost more than all its packets. The client's
        // first FIN is the one packet here that can't be its last.
        let report =
            |rule: Rule| rule.set_events(event::PROTOINFO | event::ASSURED | event::DESTROY);
        // No socket has it, so the entry is stale, and another node may own a new connection
        // between the same ports. The kernel would answer with a reset.
        let stale = rule().if_flags(0, RST).if_wildcard_listener();
        let as_sent = stale
            .set_address(Field::Destination, service.ip())
            .set_port(Field::DestinationPort, service.port());
        let rules = vec![
            report(rule().if_flags(0, FIN)),
            report(rule().if_expires_within(LAST_STEP)),
            as_sent.goto("stale"),
        ];
        let stale = vec![
            rule().if_ttl_in(COPIED).goto("not_here"),
            rule().goto("search"),
        ];
        self.chain(&chain_of("closing", service.ip()), rules);
        if service == self.plan.services[0] {
            self.chain("stale", stale);
        }
    }
}
