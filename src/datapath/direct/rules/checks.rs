//! The chains that serve the daemons: probes, their answers, and resets of this host's clients.

use libc::{NF_INET_LOCAL_IN, NF_INET_LOCAL_OUT, NF_INET_PRE_ROUTING};
use pnet_packet::tcp::TcpFlags::{RST, SYN};

use super::Builder;
use super::sets::*;
use crate::datapath::direct::markers::{self, OWN_SEGMENT_MARK};
use crate::datapath::direct::plan::PlannedNode;
use crate::net::conntrack::status;
use crate::net::nftables::{Field, Hook};

/// Before conntrack, and before the raw table.
const EARLY: i32 = libc::NF_IP_PRI_RAW - 10;

impl Builder<'_> {
    pub(super) fn add_checks(&mut self) {
        self.add_probe_answers();
        self.add_output();
        self.add_reset_notes();
        if self.plan.watches_firewall {
            self.add_firewall_watch();
        }
    }

    fn add_probe_answers(&mut self) {
        let (me, service) = (self.plan.me(), self.plan.services[0]);
        let rule = || self.rule();
        let mut answer = vec![
            rule().unless_from_local().drop(),
            rule().if_flags(SYN, SYN).drop(),
            rule().set_ttl(markers::CLOSED + 1),
        ];
        if let Some(port) = me.port {
            let to_apiserver = rule()
                .set_address(Field::Destination, me.address)
                .set_port(Field::DestinationPort, port);
            answer.extend([
                to_apiserver,
                rule().if_any_socket().set_ttl(markers::LISTENING + 1),
            ]);
        }
        answer.push(
            rule()
                .copy_field(Field::DestinationPort, Field::SourcePort)
                .set_port(Field::SourcePort, service.port())
                .set_address(Field::Source, service.ip()),
        );
        // The payload says who asks, since rules that outlive their daemon know no newer node.
        answer.push(
            rule()
                .set_destination_from_payload()
                .dup_to_destination()
                .drop(),
        );
        answer.push(rule().drop());
        let note = [(markers::LISTENING, LISTENING), (markers::CLOSED, CLOSED)]
            .map(|(ttl, set)| rule().if_ttl(ttl).refresh_in(set, PORT).drop());
        // On a bridge, the kernel sends a reset back the way that the packet came, which may be
        // through this node.
        let reset = rule()
            .if_flags(RST, RST)
            .if_from_interface(&self.plan.interface)
            .unless_to_local();
        let from_vip = note
            .into_iter()
            .chain([reset.dup_to_destination()])
            .collect();
        let mut early = self.skip_bridged_frames();
        for service in &self.plan.services {
            let probe = |ttl| rule().if_toward(*service).if_ttl(ttl);
            early.extend([
                // A full conntrack table would drop it, and spares open connections.
                probe(markers::PROBE).notrack(),
                probe(markers::EARLY_PROBE).goto("answer_probe"),
                rule()
                    .if_from(service.ip())
                    .if_from_port(service.port())
                    .goto("from_vip"),
            ]);
        }
        early.push(rule().if_flags(RST, RST).goto("note_reset"));
        self.base_chain("early", Hook::Filter(NF_INET_PRE_ROUTING, EARLY), early);
        self.chain("answer_probe", answer);
        self.chain("from_vip", from_vip);
    }

    fn add_output(&mut self) {
        let rule = || self.rule();
        let mut output = vec![rule().if_marked(OWN_SEGMENT_MARK).goto("own_segment")];
        for service in &self.plan.services {
            // A firewall may drop a reset that fits no connection as invalid.
            let reset = rule()
                .if_from(service.ip())
                .if_flags(RST, RST)
                .if_in(REPLY, RESETS);
            output.extend([
                reset.notrack(),
                rule().if_toward(*service).goto("own_client"),
            ]);
        }
        output.push(rule().if_flags(RST, RST).goto("note_reset"));
        let own_segment = vec![
            rule().notrack(),
            rule()
                .if_ttl(markers::PROBE)
                .if_toward(self.plan.services[0])
                .refresh_in(ALIVE, PORT)
                .refresh_in(RECENTLY_ALIVE, PORT),
        ];
        let own_client = vec![
            rule().if_ttl_in(markers::ANY).accept(),
            rule().if_opening().delete_from(RESETS, CONNECTION),
            rule()
                .if_in(CONNECTION, RESETS)
                .if_flags(0, SYN | RST)
                .reset(),
        ];
        self.base_chain("output", Hook::Filter(NF_INET_LOCAL_OUT, EARLY), output);
        self.chain("own_segment", own_segment);
        self.chain("own_client", own_client);
    }

    /// Our own apiserver's resets leave through output, and those for our own clients come in.
    fn add_reset_notes(&mut self) {
        let note = |node: &PlannedNode| {
            let from_server = self.rule().if_from(node.address).if_from_port(node.port?);
            Some(from_server.refresh_in(SERVER_RESETS, TO_CLIENT_PORT))
        };
        let rules = self.plan.nodes.iter().filter_map(note).collect();
        self.chain("note_reset", rules);
    }

    fn add_firewall_watch(&mut self) {
        let me = self.plan.me().address;
        for (set, hook) in [
            (BEFORE_FIREWALL, NF_INET_PRE_ROUTING),
            (AFTER_FIREWALL, NF_INET_LOCAL_IN),
        ] {
            let note = |service: &_| {
                let ours = self
                    .rule()
                    .if_to(me)
                    .if_status(status::DNAT)
                    .if_dialled(*service);
                ours.if_flags(0, SYN).refresh_in(set, CLIENT_PORT)
            };
            // After the DNAT, and before the SNAT in input, which may change the port.
            let hook = Hook::Filter(hook, libc::NF_IP_PRI_NAT_SRC - 1);
            self.base_chain(
                &format!("note_{set}"),
                hook,
                self.plan.services.iter().map(note).collect(),
            );
        }
    }
}
