//! `server` and `default-server` lines.

use super::values;
use crate::config::{Backend, Endpoint, Period, ProxyProtocol};
use crate::import::warning::{Place, Warnings};

/// Those that take a value and change nothing that a client could notice.
const HARMLESS_WITH_VALUE: [&str; 21] = [
    "alpn",
    "check-alpn",
    "check-proto",
    "check-sni",
    "ciphers",
    "ciphersuites",
    "cookie",
    "guid",
    "id",
    "init-addr",
    "pool-max-conn",
    "pool-purge-delay",
    "proto",
    "resolve-net",
    "resolve-opts",
    "resolve-prefer",
    "resolvers",
    "sni",
    "ssl-max-ver",
    "ssl-min-ver",
    "verifyhost",
];

/// The others that take a value, which must not be mistaken for a keyword.
const UNSUPPORTED_WITH_VALUE: [&str; 21] = [
    "agent-addr",
    "agent-inter",
    "agent-port",
    "agent-send",
    "crl-file",
    "error-limit",
    "hash-key",
    "init-state",
    "interface",
    "max-reuse",
    "namespace",
    "observe",
    "on-error",
    "on-marked-up",
    "proxy-v2-options",
    "redir",
    "socks4",
    "source",
    "tcp-ut",
    "track",
    "usesrc",
];

/// How one server is checked. Our checks are the same for all.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Check<'a> {
    pub interval: Period,
    pub rise: u32,
    pub fall: u32,
    pub ssl: Option<bool>,
    pub port: Option<u16>,
    pub address: Option<&'a str>,
    pub verifies: bool,
    pub ca_file: Option<&'a str>,
    pub certificate: Option<&'a str>,
}

impl Check<'_> {
    /// The keyword that sends the check elsewhere than to `server`.
    pub fn detour(&self, server: &Endpoint) -> Option<&'static str> {
        let is_elsewhere = |address: &str| address.parse().as_ref() != Ok(&server.host);
        let port = self
            .port
            .is_some_and(|port| port != server.port)
            .then_some("port");
        port.or(self.address.is_some_and(is_elsewhere).then_some("addr"))
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Parameters<'a> {
    pub check: Check<'a>,
    pub checked: bool,
    pub ssl: bool,
    pub disabled: bool,
    pub backup: bool,
    pub closes_when_down: bool,
    pub slow_start: Period,
    /// With the keyword that asked for it.
    pub proxy_protocol: Option<(ProxyProtocol, &'a str)>,
    weight: u16,
    max_connections: u32,
    min_connections: u32,
}

impl Default for Parameters<'_> {
    fn default() -> Self {
        Self {
            check: Check {
                interval: Period::from_secs(2),
                rise: 2,
                fall: 3,
                ssl: None,
                port: None,
                address: None,
                verifies: true,
                ca_file: None,
                certificate: None,
            },
            checked: false,
            ssl: false,
            disabled: false,
            backup: false,
            closes_when_down: false,
            slow_start: Period::default(),
            proxy_protocol: None,
            weight: 1,
            max_connections: 0,
            min_connections: 0,
        }
    }
}

impl<'a> Parameters<'a> {
    pub fn apply(&mut self, words: &[&'a str], place: &Place, warnings: &mut Warnings) {
        let mut words = words.iter().copied();
        while let Some(keyword) = words.next() {
            if self.apply_flag(keyword) {
                continue;
            }
            let value = words.clone().next().unwrap_or_default();
            match self.apply_value(keyword, value) {
                Some(parsed) => drop(warnings.require(parsed, place, keyword, value)),
                None if HARMLESS_WITH_VALUE.contains(&keyword) => {}
                None if UNSUPPORTED_WITH_VALUE.contains(&keyword) => {
                    warnings.unsupported(place, keyword);
                }
                None => match fix_for(keyword) {
                    Some(fix) => warnings.dropped(place, keyword, fix),
                    None => {
                        warnings.unsupported(place, keyword);
                        continue;
                    }
                },
            }
            words.next();
        }
    }

    fn apply_flag(&mut self, keyword: &'a str) -> bool {
        let (on, flag) = match keyword.strip_prefix("no-") {
            Some(flag) => (false, flag),
            None => (true, keyword),
        };
        match flag {
            "check" => self.checked = on,
            "check-ssl" => self.check.ssl = Some(on),
            "ssl" => self.ssl = on,
            "backup" => self.backup = on,
            "disabled" | "enabled" => self.disabled = flag == "disabled",
            "send-proxy" => self.proxy_protocol = on.then_some((ProxyProtocol::V1, flag)),
            // The longer two add nothing unless haproxy ended the client's TLS.
            "send-proxy-v2" | "send-proxy-v2-ssl" | "send-proxy-v2-ssl-cn" => {
                self.proxy_protocol = on.then_some((ProxyProtocol::V2, flag));
            }
            "check-send-proxy" | "stick" | "tfo" | "allow-0rtt" | "ssl-reuse" => {}
            // Turning off what we never do, or pinning a TLS version, changes nothing.
            _ => return !on || flag.starts_with("force-"),
        }
        true
    }

    /// `None` if `keyword` is not carried over, and otherwise whether `value` could be read.
    fn apply_value(&mut self, keyword: &str, value: &'a str) -> Option<Option<()>> {
        fn set<T>(setting: &mut T, parsed: Option<T>) -> Option<()> {
            parsed.map(|parsed| *setting = parsed)
        }
        let count = || value.parse().ok().filter(|count| *count > 0);
        let check = &mut self.check;
        Some(match keyword {
            "inter" => set(&mut check.interval, values::time(value)),
            "rise" => set(&mut check.rise, count()),
            "fall" => set(&mut check.fall, count()),
            "port" => set(&mut check.port, value.parse().ok().map(Some)),
            "addr" => set(&mut check.address, Some(Some(value))),
            "verify" => set(&mut check.verifies, Some(value != "none")),
            "ca-file" => set(&mut check.ca_file, Some(Some(value))),
            "crt" => set(&mut check.certificate, Some(Some(value))),
            "weight" => set(&mut self.weight, value.parse().ok().filter(|w| *w <= 256)),
            "maxconn" => set(&mut self.max_connections, value.parse().ok()),
            "minconn" => set(&mut self.min_connections, value.parse().ok()),
            "slowstart" => set(&mut self.slow_start, values::time(value)),
            "on-marked-down" => set(&mut self.closes_when_down, Some(true)),
            _ => return None,
        })
    }

    /// `None` if the address can't be read.
    pub fn backend(
        &self,
        name: &str,
        address: &str,
        listen_port: u16,
        place: &Place,
        warnings: &mut Warnings,
    ) -> Option<Backend> {
        // The spaces in `server {{ name }} …` would make a host name of `name`.
        if name == "{{" {
            let cause = "this server is a template's placeholder, so it is left out";
            warnings.breaking(|it| it.add(place, cause, "name the file as it is on a master"));
            return None;
        }
        let endpoint = values::server_address(address, listen_port);
        let endpoint = warnings.breaking(|it| it.require(endpoint, place, "server", address))?;
        // Alone, `minconn` acts as `maxconn`.
        let limit = self.max_connections.max(self.min_connections);
        if (1..limit).contains(&self.min_connections) {
            let fix = "none is needed: the limit is always `maxconn`, whatever the load";
            warnings.dropped(place, "minconn", fix);
        }
        if limit > 0 && !self.slow_start.0.is_zero() {
            warnings.add(
                place,
                "`slowstart` now raises only the server's weight, not its connection limit too",
                "lengthen `slowStart` if a recovered server is swamped",
            );
        }
        Some(Backend {
            weight: self.weight,
            backup: self.backup,
            max_connections: (limit > 0).then_some(limit),
            ..Backend::new(name, endpoint)
        })
    }
}

/// For keywords that take a value.
fn fix_for(keyword: &str) -> Option<&'static str> {
    match keyword {
        "downinter" | "fastinter" => {
            Some("checks run at one rate; lower `healthCheck.interval` to notice changes sooner")
        }
        "maxqueue" => Some("all backends share one queue; set `maxQueue` to bound it"),
        _ => None,
    }
}
