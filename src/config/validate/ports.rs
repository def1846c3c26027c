//! Checks `extraPorts`, mostly by the rules for the API's own settings.

use super::{durations, files, health_check, network};
use crate::config::{API_PORT_NAME, API_PROXY_NAME, Config, Fault};

/// The keys of a port that have the same rules as the top-level ones.
const OWN_KEYS: [&str; 4] = ["backends", "sticky", "healthCheck", "timeouts"];

pub(super) fn extra_ports(config: &Config, faults: &mut Vec<Fault>) {
    for (index, extra) in config.extra_ports.iter().enumerate() {
        let path = |key: &str| format!("extraPorts[{index}].{key}");
        let (name, port, earlier) = (&extra.name, extra.port, &config.extra_ports[..index]);
        // It is written as PROXY/SERVER on the control socket, where a number is a proxy's id.
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        if name.len() > 63
            || !name.chars().all(is_plain)
            || name.parse::<i64>().is_ok()
            || name.is_empty()
        {
            let fix = "write up to 63 letters, digits, dots, dashes and underscores, and not only a number";
            faults.push(Fault::error(
                path("name"),
                "this can't be a port's name",
                fix,
            ));
        } else if [API_PORT_NAME, API_PROXY_NAME].contains(&name.as_str()) {
            let cause = format!("`{name}` is the name of the API's own port");
            faults.push(Fault::error(path("name"), cause, "choose another"));
        } else if earlier.iter().any(|other| other.name == *name) {
            let cause = format!("two ports are named {name}");
            faults.push(Fault::error(path("name"), cause, "give each its own name"));
        }

        let ours = [
            ("`port`", config.port),
            ("`admin.listen`", config.admin.listen.0.port()),
            ("`peerPort`", config.peer_port),
        ];
        let earlier = earlier
            .iter()
            .map(|other| (other.name.as_str(), other.port));
        if let Some((user, _)) = ours.into_iter().chain(earlier).find(|it| it.1 == port) {
            let cause = format!("port {port} is already that of {user}");
            faults.push(Fault::error(path("port"), cause, "give each its own port"));
        }

        let (alone, mut found) = (config.for_port(extra), Vec::new());
        if !extra.backends.is_empty() {
            network::backends(&alone, &mut found);
        }
        for check in [files, health_check, durations] {
            check(&alone, &mut found);
        }
        found.retain(|fault| OWN_KEYS.iter().any(|key| fault.path.starts_with(key)));
        faults.extend(found.into_iter().map(|fault| Fault {
            path: path(&fault.path),
            fix: fault.fix.replace("the apiserver's", "the backend's"),
            ..fault
        }));
    }
}
