use std::time::{Duration, SystemTime};

use lab::{Apiserver, Cluster, VIP};
use rcgen::CertificateParams;

use super::support::*;

const CERTIFICATE: &str = "etc/kubernetes/pki/apiserver.crt";
const DAY: Duration = Duration::from_secs(24 * 3600);

/// Its endpoint is on a host with no VIP configured, so that preflight is quick.
fn with_endpoint(endpoint: &str) -> Cluster {
    let cluster = Cluster::builder(1)
        .without_apiservers()
        .yaml("vip: null")
        .build();
    cluster.nodes[0].configure(&format!("kubeadm: {{endpoint: '{endpoint}'}}"));
    cluster
}

#[test]
fn haproxy_in_http_mode_on_the_endpoint_or_a_backend() {
    let cluster = with_endpoint("192.0.2.50:16443");
    let config = "defaults\n mode http\n timeout client 5s\n timeout server 5s\n timeout connect 5s\n\
                  listen api\n bind :16443\n server cp1 192.0.2.11:6443";
    let _haproxy = lab::haproxy(&cluster.client_host, config);
    let address = "192.0.2.50:16443".parse().unwrap();
    lab::eventually("haproxy listens", || {
        cluster.client().http_get(address, "/").is_ok()
    });
    Preflight::on(&cluster).run().only(
        "error[plain-http]",
        &["the endpoint 192.0.2.50:16443", "mode tcp"],
    );

    cluster.nodes[0]
        .configure("{kubeadm: null, backends: [{name: api, address: '192.0.2.50:16443'}]}");
    Preflight::on(&cluster)
        .run()
        .only("error[plain-http]", &["backend api", "secure port"]);
}

#[test]
fn a_served_certificate_that_lacks_the_vip_is_named_once() {
    let cluster = Cluster::builder(1).without_apiservers().build();
    let identity = lab::ca().server(["192.0.2.11"]);
    let listen = "192.0.2.11:6443".parse().unwrap();
    let _apiserver = Apiserver::start_with(Some(&cluster.nodes[0].host), "cp1", listen, &identity);
    let findings = Preflight::on(&cluster)
        .file(CERTIFICATE, &identity.certificate.pem())
        .run();
    findings.only(
        "error[certificate-names]",
        &["backend cp1", &VIP.to_string(), "plan --existing"],
    );
}

#[test]
fn a_balancer_on_loopback_needs_its_address_in_each_certificate_and_no_proxy_setting() {
    let cluster = Cluster::builder(1)
        .without_apiservers()
        .yaml("{vip: null, listenAddress: 127.0.0.1}")
        .build();
    let naming = |address| {
        let pem = lab::ca().server([address]).certificate.pem();
        let preflight = Preflight::on(&cluster).file(CERTIFICATE, &pem);
        preflight.env("HTTPS_PROXY", "http://192.0.2.8:3128").run()
    };
    naming("192.0.2.11").only("error[certificate-names]", &["lacks 127.0.0.1"]);
    naming("127.0.0.1").none();
}

#[test]
fn with_a_dns_endpoint_the_name_must_resolve_and_the_vip_is_optional() {
    let cluster = Cluster::builder(1)
        .without_apiservers()
        .yaml("kubeadm: {endpoint: api.lab.invalid}")
        .build();
    let pem = lab::ca().server(["*.lab.invalid"]).certificate.pem();
    let findings = Preflight::on(&cluster).file(CERTIFICATE, &pem).run();
    findings.has(
        "warning[certificate-names]",
        &["apiserver.crt lacks 192.0.2.100,"],
    );
    findings.has("warning[endpoint-name]", &["api.lab.invalid"]);
}

#[test]
fn a_certificate_near_or_past_the_ends_of_its_life() {
    let cluster = balancer_only();
    let now = SystemTime::now();
    let valid = |from: SystemTime, until: SystemTime| {
        let mut params = CertificateParams::new(["kubernetes".to_owned()]).unwrap();
        (params.not_before, params.not_after) = (from.into(), until.into());
        Preflight::on(&cluster)
            .file(CERTIFICATE, &lab::ca().sign(&params).certificate.pem())
            .run()
    };
    valid(now - DAY, now + DAY * 31).none();
    valid(now - DAY, now + DAY * 19 / 2).only(
        "warning[certificate-expiry]",
        &["within 10 days", "certs renew"],
    );
    valid(now - DAY * 2, now - DAY).only("error[certificate-expiry]", &["has expired"]);
    valid(now + DAY, now + DAY * 365)
        .only("error[certificate-expiry]", &["not valid yet", "clocks"]);
}

#[test]
fn a_proxy_variable_without_the_endpoint_in_no_proxy() {
    const PROXY: &str = "http://user:tr0ub4dor@192.0.2.8:3128";
    let cluster = with_endpoint("192.0.2.50");
    let exempting = |list| {
        Preflight::on(&cluster)
            .env("https_proxy", PROXY)
            .env("no_proxy", list)
            .run()
    };
    for list in [
        "localhost, 192.0.2.50",
        "192.0.2.0/24",
        "192.0.2.50:8443",
        "*",
    ] {
        exempting(list).none();
    }
    for list in ["", "192.0.2.5", "192.0.2.*", "192.0.2.50:6443"] {
        let findings = exempting(list);
        findings.only("error[proxy]", &["https_proxy", "add 192.0.2.50"]);
        assert!(!format!("{findings:?}").contains("tr0ub4dor"));
    }
    let in_file =
        Preflight::on(&cluster).file("etc/environment", &format!("HTTP_PROXY=\"{PROXY}\""));
    in_file
        .run()
        .only("warning[proxy]", &["HTTP_PROXY", "/etc/environment"]);

    cluster.nodes[0].configure("kubeadm: {endpoint: api.lab.invalid}");
    exempting(".Lab.invalid").only("warning[endpoint-name]", &[]);
    exempting("b.invalid").has("error[proxy]", &["api.lab.invalid"]);
}
