//! nginx.conf's grammar, its defaults, and what it inherits.

use kubeha_lb::import::{Imported, Options, Refusal, from_nginx};

use super::support::{
    Checked, assert_refused_at, import_all, import_folder, sample, with_variable,
};

/// `upstream` starts at line 3. If it has one line, `server` starts at line 7.
fn stream(upstream: &str, server: &str) -> Result<Imported, Refusal> {
    let text = format!(
        "stream {{\nupstream api {{\n{upstream}\nserver 192.0.2.11:6443;\n}}\n\
         server {{ listen 8443;\n{server}\nproxy_pass api;\n}}\n}}"
    );
    from_nginx(&text, &Options::default())
}

#[test]
fn a_plain_file_keeps_its_behaviour() {
    let files = ["nginx.conf", "keepalived.conf"].map(|name| (name, sample(name)));
    import_all(&files, &Options::default())
        .has(
            "
            port: 16443
            backends:
              - {address: '192.0.2.11:6443', weight: 1}
              - {address: '192.0.2.12:6443'}
              - {address: '[2001:db8::13]:6443', backup: true}
            balance: least-connections
            sticky: {enabled: false}
            healthCheck: {kind: tcp}
            timeouts: {connect: 3s, idle: 1h30m}
            retries: 1
            extraPorts:
              - name: ingress
                port: 4443
                balance: source
                proxyProtocol: v1
                timeouts: {connect: 3s, idle: 10m}
                backends: [{weight: 200}, {weight: 100, maxConnections: 900}]
              - {name: joining, port: 9345, balance: null, proxyProtocol: null}",
        )
        .warns(21, &["max_fails"])
        .warns(24, &["192.0.2.14", "`down`"])
        .warns(55, &["keep nginx running for port 8081"])
        .warns(33, &["track_script", "nginx must stay for port 8081"]);
}

#[test]
fn nginxs_defaults_and_units_apply() {
    for (upstream, server, expected) in [
        (
            "",
            "",
            "{balance: round-robin, timeouts: {connect: 1m, idle: 10m}}",
        ),
        ("", "proxy_timeout 90;", "timeouts: {idle: 1m30s}"),
        (
            "",
            "proxy_connect_timeout '1s 500ms';",
            "timeouts: {connect: 1s500ms}",
        ),
        (
            "",
            "proxy_next_upstream off; proxy_next_upstream_tries 4;",
            "retries: 0",
        ),
        ("hash $binary_remote_addr;", "", "balance: source"),
        ("random two least_conn;", "", "balance: least-connections"),
        (
            "server\n\"cp2.example.org:6443\"\nweight=4 ;",
            "",
            "backends: [{weight: 4}, {}]",
        ),
        ("", "listen 127.0.0.1:8443 reuseport;", "port: 8443"),
    ] {
        stream(upstream, server).unwrap().has(expected).dangers(&[]);
    }
}

#[test]
fn what_is_not_carried_over_is_named_with_its_line() {
    for (line, word) in [
        ("hash $ssl_preread_server_name;", "hash $ssl"),
        ("server 192.0.2.12:6443 slow_start=9s;", "slow_start"),
        ("server 192.0.2.12;", "192.0.2.12"),
        ("server unix:/run/api.sock;", "unix:"),
        ("server ${SECOND}:6443;", "--env SECOND="),
        ("check interval=3000 type=tcp;", "healthCheck"),
    ] {
        stream(line, "").unwrap().warns(3, &[word]);
    }
    for (line, word) in [
        ("allow 192.0.2.0/24; deny all;", "firewall"),
        ("listen 8443 ssl;", "listen ssl"),
        ("listen 8443 proxy_protocol;", "balancer in front"),
        ("proxy_protocol on;", "takes no PROXY header"),
        ("proxy_ssl on;", "proxy_ssl"),
        ("proxy_bind $remote_addr transparent;", "proxy_bind"),
        ("limit_conn each 10;", "limit_conn"),
        ("access_log /var/log/api.log brief;", "log.access"),
        ("proxy_timeout soon;", "soon"),
    ] {
        stream("", line).unwrap().warns(7, &[word]);
    }
}

#[test]
fn what_could_hide_a_server_is_refused() {
    for (upstream, line, word) in [
        ("least_conn", 3, "no `;`"),
        ("zone api 64k", 3, "no `;`"),
        ("server 192.0.2.12:6443", 3, "no `;`"),
        ("server '192.0.2.12:6443;", 3, "quote"),
        ("include absent/*.conf;", 3, "matches no file"),
        ("state /var/lib/api;", 3, "`state`"),
        ("}}", 5, "`}`"),
        ("a {", 1, "no `}`"),
    ] {
        assert_refused_at(stream(upstream, ""), line, &[word]);
    }
}

#[test]
fn a_file_without_the_apiservers_is_refused_whatever_keepalived_names() {
    for (text, words) in [
        (
            "http { server { listen 8443 ssl; location / { proxy_pass https://192.0.2.11:6443; } } }",
            ["lb.conf", "no `stream` server"],
        ),
        (
            "stream { include absent/*.conf; }",
            ["lb.conf", "include absent/*.conf"],
        ),
        (
            "stream { server { listen 8443; proxy_pass api; } }",
            ["lb.conf", "no server of it"],
        ),
        (
            "upstream a { server <CP1>:6443; } server { listen 8443; proxy_pass a; }",
            ["lb.conf", "no server of it"],
        ),
        (
            "events {} tcp { server { listen 8443; } }",
            ["lb.conf", "`tcp` block"],
        ),
    ] {
        let files = [
            ("lb.conf", text.to_owned()),
            ("k", sample("keepalived.conf")),
        ];
        assert_refused_at(import_folder(&files, 2, &Options::default()), 1, &words);
    }
}

#[test]
fn includes_are_found_beside_a_copy_and_read_once() {
    let files = [
        (
            "nginx.conf",
            "stream {\nproxy_timeout 7m;\ninclude /etc/nginx/streams/*.conf;\n}",
        ),
        (
            "streams/a.conf",
            "server {\nlisten 8443;\nproxy_pass api;\n}",
        ),
        ("streams/b.conf", "upstream api {\ninclude servers;\n}"),
        ("servers", "server 192.0.2.11:6443;"),
    ];
    for named in [1, 4] {
        import_folder(&files, named, &Options::default())
            .unwrap()
            .has("{port: 8443, backends: [{address: '192.0.2.11:6443'}], timeouts: {idle: 7m}}")
            .never_mentions("differs");
    }
    let looped = [("a.conf", "stream {\ninclude a.conf;\n}")];
    assert_refused_at(import_folder(&looped, 1, &Options::default()), 2, &["loop"]);
}

#[test]
fn a_part_of_stream_is_read_alone() {
    let part = "server {\nlisten 127.0.0.1:${PORT};\nproxy_pass 192.0.2.11:6443;\n}";
    import_all(&[("api.conf", part)], &with_variable("PORT", "7443"))
        .has("{port: 7443, listenAddress: 127.0.0.1, backends: [{address: '192.0.2.11:6443'}]}");
}

#[test]
fn the_apiservers_are_found_behind_a_map_and_the_lost_routing_comes_first() {
    let text = "stream {\n\
                map $ssl_preread_server_name $pool { hostnames; api.example.org b; default a; }\n\
                upstream a { server 198.51.100.31:443; }\n\
                upstream b { server 192.0.2.11:6443; }\n\
                server { listen 443; ssl_preread on; proxy_pass $pool; }\n\
                server { listen 53 udp; proxy_pass 192.0.2.11:6443; }\n}";
    from_nginx(text, &Options::default())
        .unwrap()
        .has("{port: 443, backends: [{address: '192.0.2.11:6443'}]}")
        .dangers(&["every client goes to b", "port 53"]);
}

#[test]
fn lua_in_a_web_server_is_passed_over() {
    let lua = "http { init_by_lua_block { t = {1, 2} } }\n";
    let text = format!("{lua}stream {{ server {{ listen 1; proxy_pass a:6443; }} }}");
    from_nginx(&text, &Options::default())
        .unwrap()
        .has("port: 1");
}
