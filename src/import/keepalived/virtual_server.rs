//! Reads an LVS `virtual_server`.

use std::net::SocketAddr;

use super::tree::Statement;
use super::{File, values};
use crate::config::{Backend, Balance, CheckKind, Config, HealthCheck, Period};
use crate::import::inventory::{Bind, Proxy};
use crate::import::warning::Warnings;

const DEFAULT_DELAY_LOOP: Period = Period::from_secs(60);
const DEFAULT_CONNECT_TIMEOUT: Period = Period::from_secs(5);
const DEFAULT_PERSISTENCE: Period = Period::from_secs(360);
const MAX_WEIGHT: u32 = 256;

/// These are read where they count, or have no meaning outside the kernel's balancer.
const READ_OR_HARMLESS: [&str; 19] = [
    "alpha",
    "connect_timeout",
    "delay_before_retry",
    "delay_loop",
    "ha_suspend",
    "inhibit_on_failure",
    "ip_family",
    "nat_mask",
    "nb_get_retry",
    "net_mask",
    "omega",
    "protocol",
    "real_server",
    "retry",
    "snmp_name",
    "uthreshold",
    "virtualhost",
    "warmup",
    "weight",
];

pub fn read(server: &Statement, file: &File) -> Proxy {
    let mut warnings = Warnings::default();
    let binds = binds(server, file, &mut warnings);
    let port = binds.first().map(|bind| bind.port);
    let mut settings = Config {
        balance: Balance::LeastConnections,
        ..Config::default()
    };
    settings.sticky.enabled = false;
    for statement in &server.block {
        read_setting(statement, &mut settings, &mut warnings);
    }
    let (mut weights, mut check) = (Vec::new(), None);
    for real in server.block.iter().filter(|s| s.keyword() == "real_server") {
        let Some(mut backend) = backend(real, port, &mut warnings) else {
            continue;
        };
        let mut number = |statement: Option<&Statement>| {
            statement?.parsed(&mut warnings, |text| text.parse::<u32>().ok())
        };
        weights.push(number(real.last("weight").or(server.last("weight"))).unwrap_or(1));
        backend.max_connections = number(real.last("uthreshold")).filter(|limit| *limit > 0);
        settings.backends.push(backend);
        let own = health_check(real, server, &mut warnings);
        if *check.get_or_insert_with(|| own.clone()) != own {
            let cause = "this server's own check settings give way to the first server's";
            warnings.add(
                &real.place,
                cause,
                "one `healthCheck` serves all; look it over",
            );
        }
    }
    settings.health_check = check.unwrap_or_default();
    // LVS weights go up to 65535, and only their ratios count.
    let scale = weights
        .iter()
        .max()
        .map_or(1, |most| most.div_ceil(MAX_WEIGHT).max(1));
    for (backend, weight) in settings.backends.iter_mut().zip(weights) {
        backend.weight = weight.div_ceil(scale) as u16;
    }
    if let Some(sorry) = server.last("sorry_server")
        && let Some(mut backend) = backend(sorry, port, &mut warnings)
    {
        backend.backup = true;
        settings.backends.push(backend);
    }
    if server
        .last("protocol")
        .is_some_and(|p| !p.value().eq_ignore_ascii_case("TCP"))
    {
        settings.backends.clear();
    }
    let name = server.words()[1..].join(":");
    Proxy {
        pool: name.clone(),
        name,
        place: server.place.clone(),
        binds,
        settings,
        apiserver_port: None,
        warnings,
    }
}

fn binds(server: &Statement, file: &File, warnings: &mut Warnings) -> Vec<Bind> {
    let entries: Vec<(&Statement, Vec<&str>)> = match server.words()[1..] {
        ["group", name] => {
            let groups = file.named("virtual_server_group");
            let members = groups.filter(|g| g.value() == name).flat_map(|g| &g.block);
            members.map(|member| (member, member.words())).collect()
        }
        ref words => vec![(server, words.to_vec())],
    };
    let bind = |(entry, words): (&Statement, Vec<&str>)| {
        let parsed = match words[..] {
            [address, port] => values::address(address).zip(port.parse().ok().filter(|p| *p > 0)),
            _ => None,
        };
        let place = entry.place.clone();
        let (address, port) =
            warnings.require(parsed, &place, "virtual_server", &words.join(" "))?;
        Some(Bind {
            place,
            address: Some(address),
            port,
        })
    };
    entries.into_iter().filter_map(bind).collect()
}

fn read_setting(statement: &Statement, settings: &mut Config, warnings: &mut Warnings) {
    let (keyword, value, place) = (statement.keyword(), statement.value(), &statement.place);
    match keyword {
        "lb_algo" | "lvs_sched" => {
            settings.balance = match value {
                "rr" | "wrr" => Balance::RoundRobin,
                "lc" | "wlc" => Balance::LeastConnections,
                "sh" | "mh" => Balance::Source,
                _ => {
                    let fix = "least-connections is used, as keepalived does by default; \
                               `balance` also takes round-robin and source";
                    warnings.dropped(place, &format!("{keyword} {value}"), fix);
                    Balance::LeastConnections
                }
            };
        }
        "persistence_timeout" => {
            let time = match value {
                "" => Some(DEFAULT_PERSISTENCE),
                _ => statement.parsed(warnings, values::seconds),
            };
            if let Some(time) = time.filter(|time| !time.0.is_zero()) {
                settings.sticky.enabled = true;
                settings.sticky.expire = time;
            }
        }
        "lb_kind" | "lvs_method" => warnings.add(
            place,
            format!(
                "`{keyword} {value}` is not carried over: connections are relayed, so apiservers \
                 see the holder's address and not the client's"
            ),
            "remove the VIP from each server's loopback or tunnel, if it is there, before \
             kubeha-lb starts on it",
        ),
        "sorry_server" => {}
        _ if READ_OR_HARMLESS.contains(&keyword) => {}
        _ => warnings.unsupported(place, keyword),
    }
}

fn backend(real: &Statement, port: Option<u16>, warnings: &mut Warnings) -> Option<Backend> {
    let words = real.words();
    let port = words.get(2).map_or(port, |port| port.parse().ok());
    let parsed = values::address(real.value()).zip(port.filter(|port| *port > 0));
    let address = warnings.require(parsed, &real.place, real.keyword(), &words[1..].join(" "))?;
    let address = SocketAddr::from(address);
    Some(Backend::new(address.to_string(), address.into()))
}

fn health_check(real: &Statement, server: &Statement, warnings: &mut Warnings) -> HealthCheck {
    let find = |keyword: &str| real.last(keyword);
    let checker = find("SSL_GET").or(find("HTTP_GET")).or(find("TCP_CHECK"));
    for statement in &real.block {
        let (keyword, place) = (statement.keyword(), &statement.place);
        match keyword {
            "SSL_GET" | "TCP_CHECK" => {}
            "HTTP_GET" => warnings.add(
                place,
                "`HTTP_GET` asked in plain HTTP; the check now uses HTTPS, as apiservers do",
                "check that the apiserver itself answers `healthCheck.path`",
            ),
            _ if keyword.ends_with("_CHECK") => {
                warnings.dropped(place, keyword, "choose a `healthCheck.kind` in its place");
            }
            _ if READ_OR_HARMLESS.contains(&keyword) => {}
            _ => warnings.unsupported(place, keyword),
        }
    }
    let Some(checker) = checker else {
        let cause = "this server has no check that carries over, so it gets a TCP connect";
        warnings.add(&real.place, cause, "look over `healthCheck`");
        return HealthCheck {
            kind: CheckKind::Tcp,
            ..HealthCheck::default()
        };
    };
    warn_of_checker(checker, real, warnings);
    let inherited = |keyword: &str| {
        [checker, real, server]
            .into_iter()
            .find_map(|s| s.last(keyword))
    };
    let mut time = |keyword: &str| {
        let time = inherited(keyword)?.parsed(warnings, values::seconds);
        time.filter(|time| !time.0.is_zero())
    };
    let interval = time("delay_loop").unwrap_or(DEFAULT_DELAY_LOOP);
    let timeout = time("connect_timeout").unwrap_or(DEFAULT_CONNECT_TIMEOUT);
    let retries = inherited("retry").or(inherited("nb_get_retry"));
    let retries = retries.and_then(|each| each.parsed(warnings, |text| text.parse::<u16>().ok()));
    let url = checker.block.iter().find(|each| each.keyword() == "url");
    let path = url.and_then(|url| url.last("path"));
    HealthCheck {
        kind: match checker.keyword() {
            "TCP_CHECK" => CheckKind::Tcp,
            _ => CheckKind::Https,
        },
        path: path.map(|path| path.value().to_owned()),
        interval,
        timeout: timeout.min(interval),
        rise: 1,
        fall: u32::from(retries.unwrap_or(1)) + 1,
        ..HealthCheck::default()
    }
}

fn warn_of_checker(checker: &Statement, real: &Statement, warnings: &mut Warnings) {
    let urls = || checker.block.iter().filter(|each| each.keyword() == "url");
    for statement in checker
        .block
        .iter()
        .chain(urls().flat_map(|url| &url.block))
    {
        let fix = match statement.words()[..] {
            ["connect_port", port] if real.words().get(2) == Some(&port) => continue,
            ["connect_ip", address] if real.value() == address => continue,
            ["status_code", "200"] => continue,
            ["connect_port" | "connect_ip", ..] => {
                "checks go to the backend's own address and port; see that it answers them"
            }
            ["status_code" | "digest" | "regex", ..] => "a check takes 200, 401 or 403 as up",
            _ => continue,
        };
        warnings.dropped(&statement.place, statement.keyword(), fix);
    }
    if let Some(second) = urls().nth(1) {
        let cause = "only the first `url` is carried over";
        warnings.add(&second.place, cause, "choose one in `healthCheck.path`");
    }
}
