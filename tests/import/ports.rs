//! The proxies besides the apiserver's: which become `extraPorts`, and which stay.

use kubeha_lb::import::{Imported, Options};

use super::support::{Checked, import_all, sample};

const API: &str = "listen control\nbind :8443\nserver cp1 192.0.2.11:6443 check\n";

/// `rest` starts at line 4. keepalived's `track_script` is at line 33 of its file.
#[track_caller]
fn beside_the_api(rest: &str) -> Imported {
    let files = [
        ("h", format!("{API}{rest}")),
        ("k", sample("keepalived.conf")),
    ];
    import_all(&files, &Options::default())
}

/// `lines` start at line 6.
#[track_caller]
fn web(lines: &str, parameters: &str) -> Imported {
    beside_the_api(&format!(
        "listen web\nbind :443\n{lines}\nserver w1 198.51.100.31:30443 check {parameters}"
    ))
}

#[test]
fn each_tcp_frontend_keeps_its_own_settings() {
    let names = ["haproxy-ports.cfg", "keepalived.conf"];
    let imported = import_all(&names.map(|name| (name, sample(name))), &Options::default());
    imported
        .has(
            "
            port: 6443
            extraPorts:
              - {name: supervisor, port: 9345, healthCheck: {kind: tcp, interval: 2s}, sticky: null}
              - name: web
                port: 80
                backends:
                  - {name: w1, address: '198.51.100.31:30080', weight: 2}
                  - {name: w2, backup: true}
                balance: least-connections
                healthCheck: {kind: http, path: /ping, interval: 4s, fall: 5}
                maxConnections: 700
                proxyProtocol: v1
              - name: secure
                sticky: {enabled: true, size: 1024, expire: 10m}
                healthCheck: {kind: tls}
                timeouts: {idle: 5m}
                proxyProtocol: v2",
        )
        .warns(33, &["track_script", "no longer needed"])
        .never_mentions("not carried over")
        .never_mentions("HTTPS");
    assert_eq!(
        imported.config.extra_ports[0].backends,
        [],
        "they are the API's hosts"
    );
}

#[test]
fn a_port_that_needs_haproxy_is_named_and_so_is_its_track_script() {
    for (lines, parameters, reason) in [
        ("mode http", "", "mode http"),
        ("bind :443 ssl crt /a.pem", "", "TLS"),
        ("", "ssl verify none", "TLS"),
        ("bind :443 accept-proxy", "", "PROXY header"),
        (
            "tcp-request connection reject if { src 203.0.113.0/24 }",
            "",
            "refuses",
        ),
        ("use_backend control if { req.ssl_sni -i a }", "", "rule"),
        (
            "server w2 198.51.100.32:30443 check",
            "send-proxy",
            "differ",
        ),
        ("server w2 unix@/run/web", "", "not all of its servers"),
        ("", "weight 0", "weight 0"),
    ] {
        let imported = web(lines, parameters);
        imported
            .warns(4, &["port 443", reason, "keep haproxy running"])
            .warns(33, &["track_script", "haproxy must stay for port 443"])
            .never_mentions("no longer needed")
            .dangers(&["port 443"]);
        assert_eq!(imported.config.extra_ports, [], "{lines}");
    }
}

#[test]
fn only_ports_on_the_vip_are_taken() {
    let listen = |bind: &str| {
        beside_the_api(&format!(
            "listen web\nbind {bind}\nserver w 198.51.100.31:80 check"
        ))
    };
    listen("192.0.2.100:80,127.0.0.1:80")
        .has("extraPorts: [{port: 80}]")
        .warns(5, &["every address"])
        .never_mentions("keep haproxy");
    listen(":80,:81").has("extraPorts: [{name: web, port: 80}, {name: port-81, port: 81}]");
    listen("192.0.2.99:80")
        .warns(4, &["port 80", "192.0.2.99"])
        .dangers(&[]);
    listen(":30000-30100").warns(4, &["port 30000", "range"]);
    listen("192.0.2.100:8443").warns(4, &["port 8443", "already"]);
}

#[test]
fn a_check_that_would_ask_something_else_only_connects() {
    for (lines, parameters, line, word) in [
        ("option httpchk GET /ready", "port 10254", 7, "`port`"),
        (
            "option httpchk\nhttp-check expect status 404",
            "",
            7,
            "http-check expect",
        ),
        (
            "option httpchk\nhttp-check send uri / hdr Host a.example.org",
            "",
            7,
            "http-check send",
        ),
        (
            "option httpchk GET / HTTP/1.1\\r\\nHost:\\ a.example.org",
            "",
            6,
            "Host",
        ),
    ] {
        web(lines, parameters)
            .has("extraPorts: [{healthCheck: {kind: tcp, path: null}}]")
            .warns(line, &[word]);
    }
}

#[test]
fn a_setting_that_all_ports_share_is_not_changed_in_silence() {
    web("retries 1", "").warns(4, &["retries"]);
    web("", "slowstart 1m").warns(4, &["slowStart"]);
    web("", "inter 1")
        .has("extraPorts: [{healthCheck: {interval: 1s}}]")
        .warns(0, &["of port 443"]);
}

#[test]
fn the_apiservers_second_port_is_kept() {
    beside_the_api("bind :443")
        .has("{port: 8443, extraPorts: [{port: 443, backends: [{address: '192.0.2.11:6443'}]}]}");
}

#[test]
fn names_that_a_port_cannot_have_are_replaced() {
    for name in ["api", "80", "a:b"] {
        beside_the_api(&format!(
            "listen {name}\nbind :80\nserver w 198.51.100.31:80 check"
        ))
        .has("extraPorts: [{name: port-80}]");
    }
}

#[test]
fn ports_past_the_limit_stay() {
    let listen = |port| format!("listen p{port}\nbind :{port}\nserver w 198.51.100.31:80 check\n");
    let imported = beside_the_api(&String::from_iter((1..=17).map(listen)));
    assert_eq!(imported.dangers(&["port 17"]).config.extra_ports.len(), 16);
}

#[test]
fn copies_from_several_masters_give_each_port_once() {
    let text = sample("haproxy-ports.cfg");
    import_all(
        &[("a", &text), ("b", &text.replace("weight 2", "weight 3"))],
        &Options::default(),
    )
    .has("extraPorts: [{}, {backends: [{weight: 2}, {}]}, {}]")
    .warns(18, &["differs", "backends"])
    .dangers(&[]);
}

#[test]
fn a_backend_without_clients_keeps_nothing_running() {
    beside_the_api("backend spare\nserver w 198.51.100.31:80")
        .warns(4, &["spare", "nothing sends it clients"])
        .never_mentions("keep haproxy");
}

#[test]
fn lvs_servers_on_the_vip_are_taken_if_they_are_for_tcp() {
    let server = |port, protocol| {
        format!(
            "virtual_server 192.0.2.100 {port} {{\nprotocol {protocol}\n\
             real_server 198.51.100.31 {port} {{\nHTTP_GET {{ url {{ path /ping }} }}\n}}\n}}\n"
        )
    };
    let text = server(53, "UDP") + &server(80, "TCP") + &sample("keepalived-lvs.conf");
    import_all(&[("k", text)], &Options::default())
        .has("{port: 6443, extraPorts: [{port: 80, healthCheck: {kind: http, path: /ping}}]}")
        .warns(1, &["keep keepalived running for port 53"]);
}
