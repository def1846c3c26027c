//! The verdict is the same wherever it is shown, and scripts can wait for it.

use lab::{Cluster, Identity, Node, Process, ca, eventually};
use serde_json::Value;

use super::{assert_has, tell};
use crate::direct::support::configure_all;

/// Waits for the summary to end so, and compares the five places that show the verdict.
#[track_caller]
fn assert_verdict(node: &Node, verdict: &str, ending: &str) {
    let first_line = || {
        let text = node.cli(&["status"]).success();
        text.lines().next().unwrap().to_owned()
    };
    eventually(ending, || first_line().ends_with(ending));
    let (line, name) = (first_line(), verdict.to_lowercase());
    let get = |path| node.admin_get(path).unwrap().body;
    for json in [
        node.cli(&["status", "-o", "json"]).success(),
        get("/status"),
    ] {
        let json: Value = serde_json::from_str(&json).unwrap();
        assert_eq!(json["verdict"], name.as_str());
        assert_eq!(json["node"], node.name());
        let summary = json["summary"].as_str().unwrap();
        assert_eq!(format!("{verdict}: {summary}"), line);
    }
    assert_has(&get("/stats"), &format!("{verdict}</h1>"));
    let metrics = get("/metrics");
    let is_raised = |line: &&str| line.starts_with("kubeha_verdict{") && line.ends_with(" 1");
    assert_eq!(
        Vec::from_iter(metrics.lines().filter(is_raised)),
        [format!("kubeha_verdict{{verdict=\"{name}\"}} 1")]
    );
}

#[test]
fn backends_of_weight_0_are_not_usable() {
    let cluster = Cluster::start(2);
    let node = &cluster.nodes[0];
    assert_verdict(node, "Healthy", "2 of 2 backends usable");
    tell(&node.socket(), "set weight kubeha-lb/cp2 0\n");
    assert_verdict(node, "Degraded", "1 of 2 backends usable (cp2: weight 0)");
    tell(&node.socket(), "set weight kubeha-lb/cp1 0\n");
    assert_verdict(node, "Failing", "(cp1: weight 0, cp2: weight 0)");
    assert_eq!(node.admin_get("/readyz").unwrap().status, 503);
}

#[test]
fn an_expired_certificate_is_never_healthy() {
    let cluster = Cluster::builder(2)
        .yaml("healthCheck: {interval: 300ms}")
        .start();
    let node = &cluster.nodes[0];
    let mut params = rcgen::CertificateParams::new(["kubernetes".into()]).unwrap();
    let valid = ca().sign(&params);
    params.not_after = rcgen::date_time_ymd(2001, 1, 1);
    let expired = ca().sign(&params);

    cluster.nodes[1].apiserver().set_identity(&expired);
    let alarm = "1 alarm (backend_fails_clients)";
    let summary = format!("(cp2: certificate-expired), 1 certificate expired (cp2), {alarm}");
    assert_verdict(node, "Degraded", &summary);
    node.apiserver().set_identity(&expired);
    let alarms = "2 alarms (backend_fails_clients, backend_fails_clients)";
    let summary = format!("2 of 2 backends usable, 2 certificates expired (cp1, cp2), {alarms}");
    assert_verdict(node, "Failing", &summary);
    (cluster.nodes.iter()).for_each(|node| node.apiserver().set_identity(&valid));

    let write = |name, pem: String| cluster.lab.scratch().write(name, pem);
    let pem = |own: &Identity| own.certificate.pem() + &own.key.serialize_pem();
    let (own, trusted) = (write("own.pem", pem(&expired)), write("ca.pem", ca().pem()));
    let settings =
        format!("healthCheck: {{certFile: {own:?}, keyFile: {own:?}, caFile: {trusted:?}}}");
    configure_all(&cluster, &settings);
    assert_verdict(
        node,
        "Degraded",
        "2 of 2 backends usable, 1 alarm (check_certificate)",
    );
    assert_has(
        &node.status().alarms[0].message,
        "`healthCheck.certFile` has expired",
    );
    write("own.pem", pem(&valid));
    write("ca.pem", expired.certificate.pem() + &ca().pem());
    assert_verdict(node, "Healthy", "2 of 2 backends usable");
    write("ca.pem", expired.certificate.pem());
    node.process()
        .wait_for_output("`healthCheck.caFile` has expired");
}

#[test]
fn a_wait_for_health_lasts_until_a_stopped_peer_is_back() {
    let cluster = Cluster::start(3);
    let (node, stopped) = (&cluster.nodes[0], &cluster.nodes[1]);
    stopped.process().stop();
    eventually("the peer is missed", || {
        let gave_up = node.cli(&["status", "--wait-healthy", "--timeout", "0s"]);
        gave_up.code == Some(1)
            && gave_up.stderr.contains("not healthy after 0s: ")
            && gave_up.stderr.contains("1 peer unreachable (cp2)")
    });
    let waiting = Process::spawn("status", &mut node.command(&["status", "--wait-healthy"]));
    node.cli(&["status", "--wait-ready"]).success();
    assert!(waiting.is_running());
    stopped.start();
    assert!(waiting.wait().success());
    assert_has(&waiting.output(), "Healthy: ");
}
