//! What each of the `extraPorts` means, with its defaults filled in.

use std::collections::HashSet;

use super::{
    Backend, Balance, CheckKind, Config, Endpoint, ExtraPort, HealthCheck, Host, ProxyProtocol,
    Service, Sticky,
};

/// What commands call the port in `port`.
pub const API_PORT_NAME: &str = "api";
/// Its name among haproxy's proxies, for frontend and backend alike, as in a `listen` section.
pub const API_PROXY_NAME: &str = "kubeha-lb";

impl Service {
    pub fn proxy_protocol(self) -> Option<ProxyProtocol> {
        match self {
            Self::Api => None,
            Self::Other(version) => version,
        }
    }
}

impl ExtraPort {
    pub fn new(name: impl Into<String>, port: u16) -> Self {
        Self {
            name: name.into(),
            port,
            backends: Vec::new(),
            balance: None,
            sticky: None,
            health_check: None,
            timeouts: None,
            max_connections: None,
            proxy_protocol: None,
        }
    }
}

impl Config {
    /// This config as if `extra` were its only port, so that every part serves it as it does the API.
    pub fn for_port(&self, extra: &ExtraPort) -> Self {
        let service = Service::Other(extra.proxy_protocol);
        let check = extra.health_check.clone().unwrap_or(HealthCheck {
            kind: CheckKind::Tcp,
            ..HealthCheck::default()
        });
        let not_sticky = Sticky {
            enabled: false,
            ..Sticky::default()
        };
        Self {
            service,
            port: extra.port,
            backends: match extra.backends.is_empty() {
                true => self.api_hosts_on(extra.port),
                false => extra.backends.clone(),
            },
            balance: extra.balance.unwrap_or(Balance::RoundRobin),
            sticky: extra.sticky.clone().unwrap_or(not_sticky),
            health_check: HealthCheck { service, ..check },
            timeouts: extra.timeouts.clone().unwrap_or_default(),
            max_connections: extra.max_connections.unwrap_or(self.max_connections),
            extra_ports: Vec::new(),
            ..self.clone()
        }
    }

    pub fn extra_port(&self, name: &str) -> Option<&ExtraPort> {
        self.extra_ports.iter().find(|extra| extra.name == name)
    }

    /// The API's check, and those that the other ports spell out.
    pub fn health_checks(&self) -> impl Iterator<Item = &HealthCheck> {
        let extra = self.extra_ports.iter();
        let extra = extra.filter_map(|extra| extra.health_check.as_ref());
        [&self.health_check].into_iter().chain(extra)
    }

    /// Why this port, unlike the API's, is meant for the relay. It completes "because …".
    pub(super) fn port_relay_requirement(&self) -> Option<String> {
        let Service::Other(proxy_protocol) = self.service else {
            return None;
        };
        if proxy_protocol.is_some() {
            return Some("only the relay can send the header of `proxyProtocol`".into());
        }
        let is_elsewhere = |backend: &&Backend| match backend.address.host {
            Host::Ip(ip) => (self.nodes.iter()).all(|node| node.address_like(ip) != Some(ip)),
            Host::Name(_) => false,
        };
        let name = &self.backends.iter().find(is_elsewhere)?.name;
        Some(format!("backend {name} is not on a node"))
    }

    fn api_hosts_on(&self, port: u16) -> Vec<Backend> {
        let mut hosts = HashSet::new();
        let once = (self.backends.iter()).filter(|api| hosts.insert(&api.address.host));
        let on_port = |api: &Backend| Backend {
            address: Endpoint {
                port,
                ..api.address.clone()
            },
            max_connections: None,
            ..api.clone()
        };
        once.map(on_port).collect()
    }
}
