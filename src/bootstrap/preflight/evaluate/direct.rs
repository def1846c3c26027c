//! Whether direct forwarding would work here. The relay serves without it, so nothing is an error.

use std::collections::BTreeSet;

use crate::bootstrap::preflight::facts::{DirectTrial, Facts};
use crate::bootstrap::preflight::{Check, Diagnostic, Note, Severity};
use crate::config::Config;

pub fn evaluate(_: &Config, facts: &Facts, diagnostics: &mut Vec<Diagnostic>) {
    match &facts.direct_trial {
        None => return,
        Some(DirectTrial::Passed) => {}
        Some(DirectTrial::NotAllowed) => diagnostics.push(Check::Direct.warning(
            "the rules for direct forwarding could not be tried, since that takes NET_ADMIN",
            "run preflight as root",
        )),
        Some(DirectTrial::Refused(message)) => {
            let message = format!("clients will take the relay, because {message}");
            diagnostics.push(Check::Direct.explained(Severity::Warning, &message));
        }
    }
    if facts.host.has_calico_ebpf {
        diagnostics.push(Check::NetworkPlugin.warning(
            "Calico runs in eBPF mode, which is untested with direct forwarding: it may reset a connection that it first sees in mid-flow, as after a move of the VIP",
            "set `forwarding: relay`",
        ));
    }
    if facts.host.has_cilium_host_routing {
        diagnostics.push(Check::NetworkPlugin.warning(
            "Cilium uses BPF host routing, which is untested with direct forwarding: the packets of this node's pods skip the rules",
            "set `forwarding: relay`, or Cilium's `bpf.hostLegacyRouting: true`",
        ));
    }
}

pub fn notes(config: &Config, facts: &Facts) -> Vec<Note> {
    let mut notes = Vec::new();
    match facts.direct_trial {
        None => return notes,
        Some(DirectTrial::Passed) => {
            notes.push(Check::Direct.note("this host's kernel can do direct forwarding"));
        }
        Some(_) => {}
    }
    let front = config.port;
    let ports = config.backends.iter().map(|backend| backend.address.port);
    let ports: BTreeSet<u16> = ports.filter(|port| *port != front).collect();
    notes.extend(ports.into_iter().map(|port| {
        Check::DirectFirewall.note(format!(
            "the firewall's rules for the apiserver's port {port} apply to direct clients, in place of those for `port` {front}; open {port} to the same clients, and keep {front} open for the relay"
        ))
    }));
    notes
}
