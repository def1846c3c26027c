//! The keywords of a proxy that become no setting: which don't matter, and what to do about the
//! rest.

use crate::import::warning::{Place, Warnings, fix};

/// These are read elsewhere, do nothing alone, or only shape haproxy's logs and HTTP replies.
const HARMLESS: [&str; 31] = [
    "acl",
    "backlog",
    "bind-process",
    "capture",
    "compression",
    "cookie",
    "default_backend",
    "description",
    "disabled",
    "enabled",
    "errorfile",
    "errorfiles",
    "errorloc",
    "errorloc302",
    "errorloc303",
    "fullconn",
    "grace",
    "guid",
    "hash-type",
    "http-error",
    "http-reuse",
    "id",
    "log",
    "log-tag",
    "mode",
    "no",
    "redispatch",
    "retry-on",
    "stick-table",
    "unique-id-format",
    "unique-id-header",
];

/// These are what we always do, or have no meaning for a stream of TLS.
const HARMLESS_OPTIONS: [&str; 31] = [
    "abortonclose",
    "accept-invalid-http-request",
    "accept-invalid-http-response",
    "clitcpka",
    "contstats",
    "dontlog-normal",
    "dontlognull",
    "forceclose",
    "forwardfor",
    "http-buffer-request",
    "http-ignore-probes",
    "http-keep-alive",
    "http-pretend-keepalive",
    "http-server-close",
    "http-use-htx",
    "httpclose",
    "httplog",
    "log-health-checks",
    "log-separate-errors",
    "logasap",
    "originalto",
    "redispatch",
    "socket-stats",
    "splice-auto",
    "splice-request",
    "splice-response",
    "srvtcpka",
    "tcp-smart-accept",
    "tcp-smart-connect",
    "tcpka",
    "nolinger",
];

/// Whether a frontend has this line only because its `defaults` serve backends too.
pub fn is_for_backend(words: &[&str]) -> bool {
    let keywords = [
        "balance",
        "contimeout",
        "default-server",
        "http-check",
        "retries",
        "server",
        "server-template",
        "srvtimeout",
        "stick",
        "tcp-check",
    ];
    match words {
        ["timeout", name, ..] => *name != "client-fin",
        [
            "option",
            "httpchk" | "ssl-hello-chk" | "tcp-check" | "allbackups",
            ..,
        ] => true,
        _ => keywords.contains(&words[0]),
    }
}

/// `pool` is the backend that is being carried over.
pub fn warn(words: &[&str], place: &Place, pool: &str, warnings: &mut Warnings) {
    match *words {
        [keyword, ..] if HARMLESS.contains(&keyword) || keyword.contains("tcpka-") => {}
        ["option", option, ..] if HARMLESS_OPTIONS.contains(&option) => {}
        ["timeout", "http-request" | "http-keep-alive" | "tarpit", ..]
        | ["tcp-request" | "tcp-response", "inspect-delay", ..]
        | ["tcp-request" | "tcp-response", _, "accept", ..]
        | ["stick", "store-request", "src", ..] => {}
        ["bind", _, ref options @ ..] => warn_of_bind(options, place, warnings),
        ["use_backend", name] if name == pool => {}
        ["use_backend", name, ..] if name == pool => {
            let cause = format!("the condition of `use_backend {name}` is not carried over");
            warnings.add(place, cause, fix::FIREWALL);
        }
        ["use_backend", name, ..] => {
            let cause =
                format!("`use_backend {name}` is not carried over: every client goes to {pool}");
            warnings.breaking(|it| it.add(place, cause, fix::PORT_FOR_EACH));
        }
        ["option", "tcplog", ..] | ["log-format", ..] => {
            let directive = words[..if words[0] == "option" { 2 } else { 1 }].join(" ");
            warnings.dropped(place, &directive, fix::ACCESS_LOG);
        }
        ["timeout", name @ ("client-fin" | "server-fin"), ..] => {
            let fix = "none is needed: TCP keepalive ends connections whose peer is gone";
            warnings.dropped(place, &format!("timeout {name}"), fix);
        }
        ["stick", action, ..] => {
            let fix = "clients stick only by their address; set `sticky.enabled: true` for that";
            warnings.dropped(place, &format!("stick {action}"), fix);
        }
        ["tcp-request", stage, "reject" | "silent-drop", ..] => {
            warnings.dropped(place, &format!("tcp-request {stage}"), fix::FIREWALL);
        }
        ["http-request", action @ ("deny" | "auth" | "reject"), ..] => {
            warnings.dropped(place, &format!("http-request {action}"), fix::FIREWALL);
        }
        ["email-alert", ..] => {
            let fix = "use the alert rules in manifests/monitoring";
            warnings.dropped(place, "email-alert", fix);
        }
        [keyword @ ("option" | "timeout"), name, ..] => {
            warnings.unsupported(place, &format!("{keyword} {name}"));
        }
        _ => warnings.unsupported(place, words[0]),
    }
}

fn warn_of_bind(options: &[&str], place: &Place, warnings: &mut Warnings) {
    for option in options {
        match *option {
            "ssl" => warnings.breaking(|it| it.dropped(place, "bind ssl", fix::TLS_PASSES_THROUGH)),
            "accept-proxy" => {
                warnings.breaking(|it| it.dropped(place, option, fix::NO_HEADER_IN_FRONT))
            }
            "interface" | "namespace" | "maxconn" | "mss" | "tcp-ut" => {
                warnings.unsupported(place, &format!("bind {option}"));
            }
            _ => {}
        }
    }
}
