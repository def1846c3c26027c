//! Whether a client could use the cluster's endpoint.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use rustls::client::verify_server_name;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::ParsedCertificate;

use crate::bootstrap::preflight::facts::{APISERVER_CERTIFICATE, Facts, Server};
use crate::bootstrap::preflight::{Check, Diagnostic, Severity};
use crate::config::{Config, Endpoint, Host};

const DAY: i64 = 24 * 3600;
const SOON: i64 = 30 * DAY;

pub fn evaluate(config: &Config, facts: &Facts, diagnostics: &mut Vec<Diagnostic>) {
    diagnostics.extend(facts.servers.iter().filter_map(server));

    let served = facts
        .servers
        .iter()
        .filter_map(|it| Some((&*it.label, it.handshake.certificate.as_ref()?)));
    let stored = facts
        .host
        .apiserver_certificate
        .iter()
        .map(|der| (APISERVER_CERTIFICATE, der));
    let mut seen = Vec::new();
    for (origin, der) in served.chain(stored) {
        if !seen.contains(&der) {
            seen.push(der);
            diagnostics.extend(missing_names(config, origin, der));
            diagnostics.extend(expiry(origin, der, facts.now));
        }
    }

    if let Some(endpoint) = config.api_endpoint() {
        let mut environments = facts.host.environments.iter();
        diagnostics.extend(environments.find_map(|(origin, it)| proxy(&endpoint, origin, it)));
    }
}

fn server(server: &Server) -> Option<Diagnostic> {
    let Server {
        label,
        address,
        handshake,
        ..
    } = server;
    if handshake.plain_http {
        let fix = match server.is_endpoint {
            true => {
                "stop the proxy that holds that port, or switch it from `mode http` to `mode tcp`"
            }
            false => {
                "write the apiserver's secure port in `backends`, and put any proxy on the way in `mode tcp`"
            }
        };
        return Some(Check::PlainHttp.error(
            format!("{label} answers plain HTTP where TLS is due, so clients will say \"server gave HTTP response to HTTPS client\""),
            fix,
        ));
    }
    let is_unresolved = matches!(address.host, Host::Name(_)) && handshake.code == "SOCKERR";
    is_unresolved.then(|| {
        let host = &address.host;
        Check::EndpointName.warning(
            format!("{host}, the name of {label}, does not resolve"),
            "add it to DNS, or to /etc/hosts on every node",
        )
    })
}

fn missing_names(config: &Config, origin: &str, der: &[u8]) -> Option<Diagnostic> {
    let der = CertificateDer::from(der);
    let certificate = ParsedCertificate::try_from(&der).ok()?;
    let lacks = |host: &Host| {
        let name = ServerName::try_from(host.to_string());
        name.is_ok_and(|name| verify_server_name(&certificate, &name).is_err())
    };
    let endpoint = config.api_endpoint()?.host;
    let own = config
        .vip_addresses()
        .into_iter()
        .chain(config.local_balancer());
    let wanted = [endpoint.clone()]
        .into_iter()
        .chain(own.map(Host::Ip).filter(|host| *host != endpoint));
    let missing: Vec<String> = wanted.filter(lacks).map(|host| host.to_string()).collect();
    // The cluster's own clients dial only the endpoint.
    let severity = if lacks(&endpoint) {
        Severity::Error
    } else {
        Severity::Warning
    };
    (!missing.is_empty()).then(|| {
        Check::CertificateNames.diagnostic(
            severity,
            format!("the certificate of {origin} lacks {}, so clients that dial that will reject it", missing.join(" and ")),
            "make a new apiserver certificate on that master, by step 1 of `kubeha-lb plan --existing --node NAME`",
        )
    })
}

fn expiry(origin: &str, der: &[u8], now: i64) -> Option<Diagnostic> {
    let (_, certificate) = x509_parser::parse_x509_certificate(der).ok()?;
    let validity = certificate.validity();
    let renew = "run `kubeadm certs renew all` on that node, and restart its control plane";
    let left = validity.not_after.timestamp() - now;
    let (severity, state, fix) = match left {
        _ if now < validity.not_before.timestamp() => (
            Severity::Error,
            "is not valid yet".into(),
            "set the clocks of all nodes right",
        ),
        ..=0 => (Severity::Error, "has expired".into(), renew),
        1..SOON => (
            Severity::Warning,
            format!("expires within {} days", left / DAY + 1),
            renew,
        ),
        _ => return None,
    };
    Some(Check::CertificateExpiry.diagnostic(
        severity,
        format!("the certificate of {origin} {state}"),
        fix,
    ))
}

/// A proxy's URL may hold a password, so only the variable is named.
fn proxy(
    endpoint: &Endpoint,
    origin: &str,
    variables: &BTreeMap<String, String>,
) -> Option<Diagnostic> {
    // In Go's order of preference.
    let first_set = |names: &[&'static str]| {
        let value =
            |name: &&'static str| Some((*name, variables.get(*name).filter(|it| !it.is_empty())?));
        names.iter().find_map(value)
    };
    let (variable, _) = first_set(&["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"])?;
    let exempt = first_set(&["NO_PROXY", "no_proxy"]);
    let (list, entries) = exempt.map_or(("NO_PROXY", ""), |(name, value)| (name, value));
    let host = &endpoint.host;
    let is_exempt = entries
        .split(',')
        .any(|entry| exempts(entry.trim(), endpoint));
    // Go sends an https URL only to HTTPS_PROXY, though other clients fall back on the other.
    let is_https = variable.eq_ignore_ascii_case("https_proxy");
    (!is_exempt).then(|| {
        Check::Proxy.diagnostic(
            if is_https { Severity::Error } else { Severity::Warning },
            format!("{variable} is set in {origin}, and {list} lacks {host}, so requests for the API may go to the proxy"),
            format!("add {host} and the nodes' addresses to {list}, before you run kubeadm"),
        )
    })
}

/// One entry of NO_PROXY, as Go reads it.
fn exempts(entry: &str, endpoint: &Endpoint) -> bool {
    let entry = entry.to_ascii_lowercase();
    let pattern = entry
        .strip_suffix(&format!(":{}", endpoint.port))
        .unwrap_or(&entry);
    match &endpoint.host {
        _ if entry == "*" => true,
        // Go never sends these to a proxy.
        Host::Ip(ip) if ip.is_loopback() => true,
        Host::Ip(ip) => {
            pattern.trim_matches(['[', ']']).parse::<IpAddr>() == Ok(*ip)
                || entry
                    .parse::<IpNet>()
                    .is_ok_and(|subnet| subnet.contains(ip))
        }
        Host::Name(name) => {
            let name = name.to_ascii_lowercase();
            let domain = pattern.trim_start_matches('*').trim_start_matches('.');
            name == pattern || (!domain.is_empty() && name.ends_with(&format!(".{domain}")))
        }
    }
}
