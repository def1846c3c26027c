//! Real haproxy and nginx read the header, from clients and from the checks.

use lab::{Cluster, ClusterBuilder, Process};

use super::{at, port_status, set_ports, until_usable};

const HAPROXY: &str = r#"
defaults
    mode http
    timeout client 5s
frontend web
    bind :::8001 v4v6 accept-proxy
    http-request return status 503 if { path /sick }
    http-request return status 200 content-type text/plain lf-string "%[src] %[dst] %[dst_port]"
"#;

const NGINX: &str = r#"
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {}
http {
    access_log off;
    client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
    server {
        listen [::]:8002 ipv6only=off proxy_protocol;
        return 200 "$proxy_protocol_addr $proxy_protocol_server_addr $proxy_protocol_server_port";
    }
}
"#;

fn backends_learn_the_client(builder: ClusterBuilder) {
    let cluster = builder.start();
    let (worker, vip) = (cluster.lab.host("w1", 21), cluster.service.ip());
    let _haproxy = lab::haproxy(&worker, HAPROXY);
    let config = cluster.lab.scratch().write("nginx/nginx.conf", NGINX);
    let mut nginx = worker.command("nginx");
    nginx
        .args(["-e", "stderr", "-c"])
        .arg(&config)
        .arg("-p")
        .arg(config.parent().unwrap());
    let _nginx = Process::spawn("nginx", &mut nginx);

    let port = |number: u16, version: &str, backend: u16, path: &str| {
        format!(
            "{{name: p{number}, port: {number}, proxyProtocol: {version}, healthCheck: {{path: {path}}}, \
             backends: [{{name: w1, address: '192.0.2.21:{backend}'}}]}}"
        )
    };
    let ports = [
        port(81, "v1", 8001, "/"),
        port(82, "v2", 8001, "/"),
        port(83, "v1", 8002, "/"),
        port(84, "v2", 8002, "/"),
        port(85, "v2", 8001, "/sick"),
    ];
    set_ports(&cluster, &ports.each_ref().map(String::as_str));
    let client = cluster.client_host.address_like(vip);
    for number in 81..=84 {
        until_usable(&cluster, &format!("p{number}"), &["w1"]);
        let reply = cluster
            .client()
            .http_get(at(&cluster, number), "/")
            .unwrap();
        assert_eq!(reply.body, format!("{client} {vip} {number}"));
    }
    lab::eventually("the check reads the status", || {
        let check = port_status(&cluster.nodes[0], "p85")
            .backends
            .remove(0)
            .check;
        check.reason.starts_with("/sick answered 503")
    });
}

#[test]
fn over_ipv4() {
    backends_learn_the_client(Cluster::builder(1));
}

#[test]
fn over_ipv6() {
    backends_learn_the_client(Cluster::builder(1).ipv6());
}
