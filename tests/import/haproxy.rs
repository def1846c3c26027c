//! haproxy.cfg's grammar, defaults and overrides.

use kubeha_lb::import::{Imported, Options, from_haproxy};

use super::support::{Checked, sample, with_variable};

#[track_caller]
fn import(text: &str) -> Imported {
    from_haproxy(text, &Options::default()).unwrap()
}

/// `lines` start at line 3, and a checked server with `parameters` follows them.
#[track_caller]
fn listen(lines: &str, parameters: &str) -> Imported {
    import(&format!(
        "listen api\nbind :8443\n{lines}\nserver a 192.0.2.11:6443 check {parameters}"
    ))
}

#[test]
fn a_plain_file_keeps_its_behaviour() {
    import(&sample("haproxy.cfg"))
        .has(
            "
            port: 8443
            backends:
              - {name: cp1, address: '192.0.2.11:6443', weight: 3, maxConnections: 50000}
              - {name: cp2}
              - {name: cp3}
            sticky: {enabled: false}
            healthCheck: {kind: tcp, interval: 5s, timeout: 5s, rise: 2, fall: 5}
            timeouts: {connect: 10s, queue: 10s, idle: 10m}
            admin: {listen: ':9090', statsPath: /haproxy-status, user: operator, password: tamarind}",
        )
        .warns(20, &["stats admin"])
        .warns(28, &["minconn"])
        .never_mentions("tamarind");
}

#[test]
fn the_apiservers_proxy_is_picked_out_of_many() {
    import(&sample("haproxy-shared.cfg"))
        .has(
            "
            port: 16443
            backends:
              - {address: '198.51.100.11:6443', weight: 20}
              - {address: '[2001:db8::12]:6443', weight: 10}
              - {address: 'spare.example.org:6443', backup: true}
            balance: least-connections
            sticky: {enabled: true, size: 10240, expire: 2h}
            healthCheck: {kind: https, path: /livez, interval: 3s, rise: 1, fall: 2}
            slowStart: 20s
            timeouts: {connect: 2s500ms, idle: 4h, drain: 0s}
            maxConnections: 6000
            extraPorts: [{name: registry, port: 8405}]
            peerPort: 8406
            admin: {listen: '127.0.0.1:33000', monitorPath: /alive}",
        )
        .warns(4, &["stats socket"])
        .warns(18, &["ingress", "not carried over"])
        .never_mentions("corrected")
        .never_mentions("could be too");
}

#[test]
fn two_likely_proxies_name_the_flag_that_settles_it() {
    let text = "listen blue\nbind :7001\nserver a 192.0.2.11:6443\n\
                listen green\nbind :7002\nserver a 192.0.2.21:6443";
    import(text).has("port: 7001").warns(1, &["--proxy green"]);
    let choose = |name: &str| {
        let proxy = Some(name.to_owned());
        from_haproxy(
            text,
            &Options {
                proxy,
                ..Options::default()
            },
        )
    };
    choose("green")
        .unwrap()
        .has("port: 7002")
        .never_mentions("could be too");
    assert_eq!(
        choose("red").unwrap_err().error.fix,
        "write one of: blue, green"
    );
}

#[test]
fn mode_http_is_flagged_where_it_takes_effect() {
    let file = |mode: &str| {
        format!("defaults\nmode http\nlisten api\nbind :8443\n{mode}\nserver a 192.0.2.11:6443")
    };
    import(&file("")).warns(2, &["mode http", "corrected"]);
    import(&file("mode tcp")).never_mentions("mode http");
}

#[test]
fn the_kind_of_check_follows_the_last_option() {
    for (lines, parameters, expected) in [
        ("", "", "{kind: tcp, interval: 2s, rise: 2, fall: 3}"),
        ("", "check-ssl", "{kind: tls}"),
        ("", "ssl", "{kind: tls}"),
        ("", "ssl no-check-ssl", "{kind: tcp}"),
        ("option tcp-check\ntcp-check connect ssl", "", "{kind: tls}"),
        (
            "option httpchk /healthz",
            "check-ssl",
            "{kind: https, path: /healthz}",
        ),
        (
            "option httpchk GET /readyz HTTP/1.1\\r\\nHost:\\ a",
            "check-ssl",
            "{path: /readyz}",
        ),
        (
            "option httpchk /healthz\noption ssl-hello-chk",
            "",
            "{kind: tls, path: null}",
        ),
        (
            "option ssl-hello-chk\noption httpchk /healthz",
            "ssl",
            "{kind: https}",
        ),
        ("option httpchk\nno option httpchk", "", "{kind: tcp}"),
        ("timeout check 1s", "check-ssl inter 4s", "{timeout: 1s}"),
        ("timeout check 9s", "check-ssl inter 4s", "{timeout: 4s}"),
        (
            "",
            "check-ssl ca-file /ca.pem crt /me.pem",
            "{caFile: /ca.pem, keyFile: /me.pem}",
        ),
    ] {
        listen(lines, parameters).has(&format!("healthCheck: {expected}"));
    }
}

#[test]
fn what_matters_and_is_not_carried_over_is_named_with_its_line() {
    for (line, word) in [
        (
            "tcp-request connection reject unless { src 192.0.2.0/24 }",
            "firewall",
        ),
        ("balance first", "balance first"),
        ("stick on payload_lv(43,1)", "stick on"),
        ("source 192.0.2.5", "source"),
        ("option external-check", "external-check"),
        (
            "use_backend other if { req.ssl_sni -i b }",
            "use_backend other",
        ),
        ("bind 127.0.0.1:9443", "port 9443"),
        ("bind :8443 ssl crt /a.pem", "bind ssl"),
        (
            "server b 192.0.2.12:6443 check send-proxy-v2",
            "send-proxy-v2",
        ),
        ("server b 192.0.2.12:6443 check port 8080", "`port`"),
        ("server b 192.0.2.12:6443 check disabled", "disabled"),
        ("server b 192.0.2.12:6443", "no `check`"),
        ("server b unix@/run/b.sock", "unix@"),
        ("timeout connect soon", "soon"),
        ("option httpchk /healthz", "plain HTTP"),
    ] {
        listen(line, "").warns(3, &[word]);
    }
    listen("server b 192.0.2.12:6443 check inter 9s", "").warns(4, &["line 3"]);
}

#[test]
fn default_server_applies_only_to_the_servers_below_it() {
    listen(
        "server b 192.0.2.12:6443\ndefault-server weight 7 backup",
        "no-backup",
    )
    .has("backends: [{weight: 1}, {weight: 7, backup: false}]");
}

#[test]
fn a_later_defaults_section_starts_afresh() {
    import("defaults\nretries 9\nbalance source\ndefaults\nretries 1\nlisten a\nbind :1\nserver a 192.0.2.11:6443")
        .has("{retries: 1, balance: round-robin}");
}

#[test]
fn the_syntax_of_version_1_5_is_read() {
    import("listen api 0.0.0.0:6443\ncontimeout 700\nclitimeout 9000\nsrvtimeout 8000\nserver a 192.0.2.11")
        .has("{port: 6443, timeouts: {connect: 700ms, idle: 8s}, backends: [{address: '192.0.2.11:6443'}]}");
}

#[test]
fn an_unset_variable_names_the_flag_that_sets_it() {
    let text = "listen api\nbind \":${PORT}\"\nserver a 192.0.2.11:6443";
    import(text).has("port: 8443").warns(2, &["--env PORT="]);
    let given = from_haproxy(text, &with_variable("PORT", "7443")).unwrap();
    given.has("port: 7443").never_mentions("PORT");
    import(&format!("global\nsetenv PORT 9443\n{text}")).has("port: 9443");
}

#[test]
fn conditions_choose_their_branch() {
    let text = "listen api\nbind :8443\nserver a 192.0.2.11:6443\n\
                .if streq(\"$SITE\",north) && !0\nretries 1\n\
                .elif (defined(SITE) || 0)\n.if 1\nretries 2\n.else\nretries 9\n.endif\n\
                .else\nretries 4\n.endif";
    for (site, retries) in [("north", 1), ("south", 2)] {
        let imported = from_haproxy(text, &with_variable("SITE", site)).unwrap();
        imported.has(&format!("retries: {retries}"));
    }
    import(text).has("retries: 4").warns(4, &["--env SITE="]);
}

#[test]
fn a_page_whose_password_is_unknown_stays_guarded() {
    let page = "listen page\nbind :9000\nstats auth \"me:$WORD\"";
    let imported = import(&format!(
        "{page}\nlisten api\nbind :8443\nserver a 192.0.2.11:6443"
    ));
    imported
        .has("admin: {statsPath: '/haproxy?stats'}")
        .warns(3, &["--env WORD="]);
    assert!(imported.config.admin.password.unwrap().expose().len() > 20);
}

#[test]
fn values_past_our_limits_are_brought_within_them() {
    listen(
        "retries 500\nserver a 192.0.2.12:6443 check inter 1",
        "inter 1",
    )
    .has("{retries: 100, healthCheck: {interval: 1s}, backends: [{name: a}, {name: a-2}]}")
    .warns(0, &["retries", "500"])
    .warns(0, &["healthCheck.interval"]);
}

#[test]
fn a_page_may_keep_the_path_of_our_json_status_but_not_of_our_metrics() {
    let page = |path: &str| import(&sample("haproxy.cfg").replace("/haproxy-status", path));
    page("/status").has("admin: {statsPath: /status}");
    page("/metrics")
        .has("admin: {statsPath: /stats}")
        .warns(0, &["admin.statsPath"]);
}
