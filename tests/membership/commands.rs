//! The commands that run beside the daemon, or before it.

use kubeha_lb::yaml;
use lab::{Cluster, eventually};
use serde_json::Value as Json;

use super::support::*;
use crate::failover::support::{becomes_sole_holder, serves};
use crate::preflight::support::Preflight;

const JOIN: &str = "--token abcdef.0123456789abcdef --ca-cert-hash \
    sha256:00112233445566778899aabbccddeeff00112233445566778899aabbccddeeff";

#[test]
fn render_kubeadm_takes_this_host_or_the_one_that_is_named() {
    let cluster = build(Cluster::builder(1));
    let node = &cluster.nodes[0];
    let run = |command: &str| node.cli(&command.split_whitespace().collect::<Vec<_>>());
    let render = |options: &str| {
        run(&format!(
            "render-kubeadm --kubernetes-version 1.34.3 {options}"
        ))
    };
    let documents = |options: &str| -> Vec<Json> {
        let text = render(options).success();
        text.split("\n---\n")
            .map(|it| yaml::parse_typed(it).unwrap())
            .collect()
    };

    let init = documents("--role init");
    assert_eq!(init[0]["nodeRegistration"]["name"], "cp1");
    assert_eq!(
        init[0]["localAPIEndpoint"]["advertiseAddress"],
        "192.0.2.11"
    );
    assert_eq!(init[1]["controlPlaneEndpoint"], "192.0.2.100:8443");
    // Every later master gets these names too.
    let names = serde_json::json!(["192.0.2.100", "127.0.0.1"]);
    assert_eq!(init[1]["apiServer"]["certSANs"], names);

    let join = documents(&format!(
        "--role join --node cp7 --node-ip 192.0.2.17 {JOIN}"
    ));
    assert_eq!(join[0]["nodeRegistration"]["name"], "cp7");
    let endpoint = &join[0]["controlPlane"]["localAPIEndpoint"];
    assert_eq!(endpoint["advertiseAddress"], "192.0.2.17");

    for (refused, fix) in [
        (render(""), "--role init"),
        (render("--role init --node-ip 192.0.2.17"), "--node NAME"),
        (render("--role init --node cp7"), "--node-ip"),
        (
            render("--role init --node cp7 --node-ip 192.0.2.100"),
            "--node-ip",
        ),
        (
            run(&format!(
                "render-kubeadm --kubernetes-version 1.12.0 --role join {JOIN}"
            )),
            "list the masters",
        ),
        (run("plan --kubernetes-version 1.34.3"), "render-kubeadm"),
    ] {
        assert_eq!((refused.code, &*refused.stdout), (Some(1), ""));
        assert!(refused.stderr.contains(fix), "{}", refused.stderr);
    }

    // A worker may be on any network.
    node.host.delete_link();
    let worker = documents(&format!("--role worker {JOIN}"));
    let discovery = &worker[0]["discovery"]["bootstrapToken"];
    assert_eq!(discovery["apiServerEndpoint"], "192.0.2.100:8443");
}

#[test]
fn preflight_asks_the_holder_whether_this_host_could_join() {
    let cluster = build(Cluster::builder(2).without_apiservers());
    let [holder, new] = &cluster.nodes[..] else {
        unreachable!()
    };
    drop_on_switch(&cluster, MULTICAST);
    Preflight::on_node(holder).run().none();
    holder.start();
    becomes_sole_holder(&cluster, 0);
    Preflight::on_node(new).run().none();

    set_host_name(new, "cp1");
    Preflight::on_node(new)
        .run()
        .has("error[peer]", &["192.0.2.11", "named cp1"]);
    set_host_name(new, "cp2");
    new.configure("secret: another-secret-0123456789");
    Preflight::on_node(new)
        .run()
        .has("error[peer]", &["wrong secret"]);
    new.host.delete_link();
    Preflight::on_node(new)
        .run()
        .only("error[node]", &["subnet of 192.0.2.100"]);
}

#[test]
fn status_without_a_daemon_probes_the_stored_members() {
    let cluster = start(Cluster::builder(2));
    let node = &cluster.nodes[0];
    eventually("it has stored the members", || stored_members(node) == 2);
    node.process().stop();
    cluster.successor(0);
    serves(&cluster);
    let output = node.cli(&["status"]);
    let text = output.stdout + &output.stderr;
    for part in ["node cp2", "backend cp1", "backend cp2"] {
        assert!(text.contains(part), "{text}");
    }
}
