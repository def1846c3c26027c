//! `extraPorts`: what a port leaves out, and what it gets wrong.

use kubeha_lb::config::{self, CheckKind};

use super::support::*;

#[test]
fn a_port_has_defaults_of_its_own() {
    let config = config::parse(&sample("ports.yaml"), "ports")
        .unwrap()
        .config;
    let summary = |name| {
        let alone = config.for_port(config.extra_port(name).unwrap());
        let addresses = Vec::from_iter(
            alone
                .backends
                .iter()
                .map(|it| format!("{} {}", it.name, it.address)),
        );
        (
            addresses.join(", "),
            alone.health_check.kind,
            alone.sticky.enabled,
        )
    };
    assert_eq!(
        summary("supervisor"),
        ("cp1 192.0.2.11:9345".into(), CheckKind::Tcp, false)
    );
    let addresses = ["192.0.2.21:80", "[2001:db8::22]:80", "w3.example.org:80"];
    let addresses = addresses
        .map(|address| format!("{address} {address}"))
        .join(", ");
    assert_eq!(summary("http"), (addresses, CheckKind::Http, true));
    let addresses = "w1 192.0.2.21:30443, w2 192.0.2.22:6443".into();
    assert_eq!(summary("https"), (addresses, CheckKind::Https, false));
}

#[test]
fn a_wrong_port_is_refused_at_its_own_line() {
    for (port, cause) in [
        ("{name: api, port: 81}", "the API's own port"),
        ("{name: a/b, port: 81}", "can't be a port's name"),
        ("{name: '81', port: 81}", "can't be a port's name"),
        ("{name: web, port: 81}", "two ports are named web"),
        ("{name: b, port: 80}", "already that of web"),
        ("{name: b, port: 8443}", "already that of `port`"),
        ("{name: b, port: 8404}", "already that of `admin.listen`"),
        (
            "{name: b, port: 81, backends: [{address: 192.0.2.100}]}",
            "the VIP itself",
        ),
        (
            "{name: b, port: 81, healthCheck: {timeout: 2s}}",
            "longer than `interval`",
        ),
        ("{name: b, port: 81, proxyProtocol: v3}", "v1"),
        ("{name: b, port: 81, stiky: {}}", "sticky"),
    ] {
        let text = format!(
            "{BASE}vip: 192.0.2.100\nextraPorts:\n  - {{name: web, port: 80}}\n  - {port}\n"
        );
        let lines = config::parse(&text, "file").unwrap_err().lines();
        let place = format!("file:{}:", text.lines().count());
        assert!(
            lines[0].starts_with(&place) && lines[0].contains(cause),
            "{lines:?}"
        );
    }
}
