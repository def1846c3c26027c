//! Runs the standing checks in every role, and keeps the report that the peers get.

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use super::backup::Backup;
use super::checks::Pace;
use super::context::Context;
use super::{Action, Event, Outage, ProbeResult};
use crate::model::{Gateway, Impairment, Parting, Reachability, Role, VipAnswer};

/// The time that the nodes get to answer, when this one wonders whether it is cut off.
const ROLL_CALL: Duration = Duration::from_millis(400);

/// A node that was cut off learns that it was replaced only when it is back.
const CAUSE_REMEMBERED: Duration = Duration::from_secs(6);

#[derive(Debug, Default)]
pub(super) struct Monitor {
    pub report: Reachability,
    pub outage: Option<Outage>,
    /// Since then the nodes' ports are probed urgently.
    urgent_since: Option<Instant>,
    roll_call: Option<Instant>,
    /// When a check last held something against this node.
    last_cause: Option<Instant>,
}

impl Monitor {
    /// Takes in what the checks have found.
    pub fn note(&mut self, now: Instant, event: &Event, role: Role, context: &mut Context) {
        let (settings, checks) = (&context.settings, &mut context.checks);
        match *event {
            Event::Advert(..) => checks.hearing.on_advert(now),
            // A SYN that is resent after a claim is answered by this node itself.
            Event::VipProbed { .. } if role != Role::Holder => checks.hearing.on_answer(now),
            Event::NodeProbed(address, result) => {
                if settings.nodes.contains(&address) {
                    checks.hearing.on_answer(now);
                }
                // Where the port is the apiserver's, its absence is no firewall.
                let is_node = address != settings.service.ip();
                if result != ProbeResult::Refused || (settings.shares_port && is_node) {
                    let serves = result == ProbeResult::Served;
                    checks.ports.on_accepted(now, address, serves);
                }
            }
            Event::RoutesChecked(routes) => {
                if let (Gateway::AnswersPing, Some(asked)) = (routes.gateway, checks.gateway.asked)
                {
                    checks.hearing.on_answer(asked);
                }
                checks.gateway.on_finding(now, routes.gateway);
                checks.is_in_subnet = routes.is_in_subnet;
                if role != Role::Holder {
                    checks.has_copy = routes.is_vip_local;
                }
            }
            Event::LinkNarrow(is_narrow) => checks.is_link_narrow = is_narrow,
            Event::Reload(_) => checks.gateway.forget_past(),
            Event::PeerSpoke(address, ref peer) => {
                checks.hearing.on_answer(now);
                let before = context.peers.get(&address);
                if before.is_none() {
                    checks.ports.forget(address);
                }
                let replaces = |peer: &super::Peer| peer.reachability.as_ref()?.replaces;
                let me = Some(settings.me.address);
                if replaces(peer) == me && before.and_then(replaces) != me {
                    context.on_replaced(now);
                }
            }
            Event::PeerLost(_, Parting::Silence) => self.call_the_roll(now),
            _ => {}
        }
    }

    pub fn call_the_roll(&mut self, now: Instant) {
        self.roll_call.get_or_insert(now);
    }

    /// Sends the probes that are due, and judges afresh. `backup` is absent on a holder.
    pub fn review(
        &mut self,
        now: Instant,
        backup: Option<&Backup>,
        context: &mut Context,
        out: &mut Vec<Action>,
    ) {
        let (me, vip) = (context.settings.me.address, context.settings.service.ip());
        self.probe_ports(now, backup, context, out);
        let hearing = &mut context.checks.hearing;
        if let Some(since) = self.roll_call.take_if(|since| now >= *since + ROLL_CALL) {
            hearing.on_probes_ended(since);
        }
        hearing.review(now, !context.peers.is_empty());

        let holder = backup.map_or(Some(me), Backup::holder);
        let answer = backup.map_or(VipAnswer::Unknown, |backup| backup.answer(now, context));
        let hears_holder = backup.and_then(|backup| backup.hears_holder(now));
        context.checks.has_heard_holder |= hears_holder == Some(true);
        learn_from_answers(now, answer, holder, context);
        self.judge_self(now, backup.map_or(Role::Holder, |_| Role::Backup), context);

        let ports = &context.checks.ports;
        let own = match backup {
            // A holder's own probe passes no network, so it can only show a fault.
            None if ports.is_open(now, vip) == Some(false) => VipAnswer::Silent,
            _ => answer,
        };
        self.outage = context.find_outage(now, own, holder);
        let is_other_node = |(address, _): &(IpAddr, bool)| ![me, vip].contains(address);
        let report = Reachability {
            vip: answer,
            ports: ports.findings(now).filter(is_other_node).collect(),
            gateway: context.checks.gateway.state,
            is_in_subnet: context.checks.is_in_subnet == Some(true),
            hears_holder,
            impairment: context.impairment,
            replaces: context.replacing.map(|replacement| replacement.of),
        };
        self.publish(report, out);
    }

    /// A node that is out of the election finds nothing, and starts afresh when it is back.
    pub fn suspend(&mut self, context: &mut Context, out: &mut Vec<Action>) {
        (self.outage, self.urgent_since, context.impairment) = (None, None, None);
        (context.checks.ports, context.checks.gateway) = Default::default();
        context.checks.has_heard_holder = false;
        self.publish(Reachability::default(), out);
    }

    fn judge_self(&mut self, now: Instant, role: Role, context: &mut Context) {
        if context.is_vip_slow() {
            context.checks.was_slow = Some(now);
        }
        let found = context
            .find_impairment(now, role)
            .filter(|_| context.may_hold());
        if found == Some(Impairment::OffLink) {
            context.checks.has_heard_holder = false;
        }
        let has_cause = found.is_some() || context.is_unheard();
        self.last_cause = has_cause.then_some(now).or(self.last_cause);
        let had_cause = self
            .last_cause
            .is_some_and(|at| now < at + CAUSE_REMEMBERED);
        let is_mended = !has_cause && context.peers_find_port_open() != Some(false);
        context.replaced.take_if(|replaced| {
            replaced.is_explained |= had_cause;
            replaced.is_explained && is_mended
        });
        let is_suspect =
            role != Role::Holder && context.replaced.is_some_and(|it| it.is_recent(now));
        context.impairment = found.or(is_suspect.then_some(Impairment::Replaced));
    }

    fn publish(&mut self, report: Reachability, out: &mut Vec<Action>) {
        if self.report != report {
            self.report = report;
            out.push(Action::ReportReachability);
        }
    }

    fn probe_ports(
        &mut self,
        now: Instant,
        backup: Option<&Backup>,
        context: &mut Context,
        out: &mut Vec<Action>,
    ) {
        let is_in_doubt = backup.is_some_and(|backup| backup.is_in_doubt(now))
            || context.reports().any(|(_, report)| report.vip.is_bad())
            || (backup.is_none() && context.impairment.is_some());
        self.urgent_since = is_in_doubt.then(|| self.urgent_since.unwrap_or(now));
        let pace = self.urgent_since.max(self.roll_call);
        let pace = pace.map_or(Pace::Routine, Pace::Urgent);

        let settings = &context.settings;
        let own = match backup {
            None => Some(settings.service.ip()),
            // It shows whether a backend would answer through this node.
            Some(backup) => backup.is_unserved(now).then_some(settings.me.address),
        };
        let targets: Vec<IpAddr> = settings.nodes.iter().copied().chain(own).collect();
        context.checks.ports.run(now, &targets, pace, |target| {
            let target = SocketAddr::new(target, settings.service.port());
            out.push(Action::WitnessNode(target));
        });
    }
}

/// A good answer shows that the VIP can be reached from a node, and what a closed port is worth.
fn learn_from_answers(now: Instant, own: VipAnswer, holder: Option<IpAddr>, context: &mut Context) {
    let Some(holder) = holder else {
        return;
    };
    let is_open = match own.is_good() {
        true => Some(context.checks.ports.is_open(now, holder)),
        // A peer's report is older than our own probes, and may be of the last holder.
        false if holder != context.settings.me.address => None,
        false => {
            let good = context.reports().filter(|(_, report)| report.vip.is_good());
            good.map(|(_, report)| report.ports.get(&holder).copied())
                .max()
        }
    };
    let Some(is_open) = is_open else {
        return;
    };
    context.checks.vip_answered = Some(now);
    if let Some(is_open) = is_open {
        context.checks.are_ports_misleading = !is_open;
    }
}
