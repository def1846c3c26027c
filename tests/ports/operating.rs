//! What operators see of a port, and ask of it.

use lab::{Apiserver, Cluster, PATIENCE, eventually};

use super::{SUPERVISOR, at, on_each_node, port_status, until_usable};
use crate::admin::tell;

/// cp2 has another name on this port, and there is a backend that no other port has.
const WEB: &str = "{name: web, port: 80, timeouts: {drain: 200ms}, backends: \
    [{name: two, address: '192.0.2.12:9345'}, {name: w1, address: 192.0.2.21}]}";

fn start() -> (Cluster, Vec<Apiserver>) {
    let cluster = Cluster::builder(2)
        .yaml(&format!("extraPorts: [{SUPERVISOR}, {WEB}]"))
        .start();
    let mut programs = on_each_node(&cluster, 9345);
    programs.push(Apiserver::start_on_port(
        &cluster.lab.host("w1", 21),
        "w1",
        80,
    ));
    until_usable(&cluster, "supervisor", &["cp1", "cp2"]);
    until_usable(&cluster, "web", &["two", "w1"]);
    (cluster, programs)
}

#[test]
fn a_drain_takes_a_host_from_every_port_unless_one_is_named() {
    let (cluster, _programs) = start();
    let node = &cluster.nodes[0];
    let api_is_usable = || node.status().backends[1].is_usable();
    let mut watches = [(); 2].map(|()| cluster.client().watch(at(&cluster, 80)).unwrap());
    let done = node.cli(&["drain", "cp2", "--wait"]);
    assert!(
        done.stderr
            .contains("cp2 is draining for api, supervisor, web on every node"),
        "{done:#?}"
    );
    let on_two = watches
        .iter_mut()
        .find(|it| it.backend == "cp2:9345")
        .unwrap();
    assert!(done.succeeded() && on_two.wait_closed(PATIENCE).is_some() && !api_is_usable());
    until_usable(&cluster, "supervisor", &["cp1"]);
    until_usable(&cluster, "web", &["w1"]);
    let refused = node.cli(&["drain", "w1"]).stderr;
    assert!(
        refused.contains("last usable backend of port web"),
        "{refused}"
    );

    node.cli(&["undrain", "cp2", "--port", "api"]).success();
    assert!(
        node.cli(&["undrain", "cp2", "--port", "wbe"])
            .stderr
            .contains("api, supervisor, web")
    );
    for node in &cluster.nodes {
        node.process().stop();
    }
    cluster.nodes.iter().for_each(lab::Node::start);
    cluster.settle();
    until_usable(&cluster, "web", &["w1"]);
    eventually("only the API has it back", api_is_usable);

    node.cli(&["undrain", "cp2"]).success();
    node.cli(&["drain", "two"]).success();
    until_usable(&cluster, "supervisor", &["cp1"]);
    assert!(api_is_usable(), "another port's name never drains the API");
}

#[test]
fn every_view_has_the_ports_and_the_apis_figures_stay_its_own() {
    let (cluster, _programs) = start();
    let node = &cluster.nodes[cluster.holder()];
    let _watch = cluster.client().watch(at(&cluster, 80)).unwrap();
    let counts = (
        node.status().frontend.connections,
        port_status(node, "web").frontend.connections,
    );
    assert_eq!(counts, (0, 1));

    let get = |path| node.admin_get(path).unwrap().body;
    let metrics = get("/metrics");
    for line in [
        "kubeha_frontend_connections 0",
        r#"kubeha_port_frontend_connections{port="web"} 1"#,
        r#"kubeha_port_backend_up{port="web",backend="w1"} 1"#,
        r#"kubeha_port_open{port="supervisor"} 1"#,
    ] {
        assert!(metrics.lines().any(|it| it == line), "{line}");
    }
    assert!(
        !metrics
            .lines()
            .any(|it| it.contains("w1") && !it.starts_with("kubeha_port_"))
    );
    let file = cluster.lab.scratch().write("metrics", &metrics);
    let mut check = node.host.command("promtool");
    lab::run(
        check
            .args(["check", "metrics"])
            .stdin(std::fs::File::open(file).unwrap()),
    )
    .success();
    assert!(get("/stats").contains("<h2>Port web <small>80</small></h2>"));
    assert!(get("/stats;csv").contains("\nweb,w1,"));

    let ask = |line: &str| tell(&node.socket(), &format!("{line}\n"));
    assert_eq!(
        ask("show backend"),
        "# name\nkubeha-lb\nsupervisor\nweb\n\n"
    );
    assert_eq!(
        ask("show stat web 4 -1")
            .lines()
            .filter(|it| it.starts_with("web,"))
            .count(),
        2
    );
    assert!(ask("show servers state web").contains("\n3 web 2 w1 192.0.2.21 "));
    assert_eq!(
        ask("set weight web/w1 5; disable server k8s/cp2; disable server supervisor/cp1"),
        "\n\n\n"
    );
    until_usable(&cluster, "supervisor", &["cp2"]);
    for node in &cluster.nodes {
        eventually("each port has its own", || {
            port_status(node, "web").backends[1].weight == 5
                && !node.status().backends[1].is_usable()
        });
    }
}
