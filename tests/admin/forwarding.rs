//! What operators see and do where connections are forwarded directly.

use kubeha_lb::model::{Forwarding, Health};
use lab::{Cluster, Node, Process, Watch, eventually, wait_for};

use super::browser::Browser;
use super::{admin_address, assert_has, backend};

pub const DIRECT: &str = "forwarding: direct";

/// Waits until every node gives new connections the direct path.
#[track_caller]
pub fn wait_until_direct(cluster: &Cluster) {
    eventually("every node forwards directly", || {
        let mut nodes = cluster.nodes.iter();
        nodes.all(|node| node.status().forwarding.path == Forwarding::Direct)
    });
}

#[track_caller]
pub fn start_direct(size: u8, yaml: &str) -> Cluster {
    let cluster = Cluster::builder(size).yaml(DIRECT).yaml(yaml).start();
    wait_until_direct(&cluster);
    cluster
}

/// A watch that `node` owns, and the first connection that it gets.
#[track_caller]
pub fn direct_watch_on(cluster: &Cluster, node: &Node) -> Watch {
    let vip = cluster.service.ip();
    let sources = cluster.client_host.add_client_addresses_like(vip, 8);
    let open = |source| cluster.client().with_source(source).watch(cluster.service);
    let mut watches = sources.into_iter().map(|source| open(source).unwrap());
    let watch = watches.find(|watch| watch.backend == node.name());
    let watch = watch.expect("some client is sent there");
    eventually("the owner counts the watch", || {
        node.status().forwarding.direct_connections == 1
    });
    watch
}

#[track_caller]
fn wait_for_status(node: &Node, part: &str) -> String {
    wait_for(&format!("status says {part}"), || {
        Some(node.cli(&["status"]).success()).filter(|text| text.contains(part))
    })
}

#[track_caller]
fn wait_for_metrics(node: &Node, samples: &[&str]) {
    eventually(&format!("the metrics have {samples:?}"), || {
        let text = node.admin_get("/metrics").unwrap().body;
        samples
            .iter()
            .all(|sample| text.lines().any(|line| line == *sample))
    });
}

#[test]
fn status_and_the_metrics_say_which_path_is_in_use_and_why() {
    let cluster = start_direct(2, "{}");
    let holder = &cluster.nodes[cluster.holder()];
    let backup = &cluster.nodes[1 - cluster.holder()];
    let watch = direct_watch_on(&cluster, backup);
    let text = wait_for_status(holder, "Forwarding: direct, because ");
    assert_has(&text, "VIP 192.0.2.100:8443 on eth0; ");
    wait_for_metrics(
        backup,
        &[
            r#"kubeha_forwarding_configured{path="direct"} 1"#,
            r#"kubeha_forwarding_path{path="direct"} 1"#,
            r#"kubeha_forwarding_path{path="relay"} 0"#,
            r#"kubeha_forwarding_cause{cause="configured"} 1"#,
            "kubeha_frontend_connections 1",
            "kubeha_frontend_direct_connections 1",
        ],
    );

    backup.configure("forwarding: relay");
    let reason = format!("Forwarding: relay, because {} does not run", backup.name());
    wait_for_status(holder, &reason);
    wait_for_metrics(
        holder,
        &[
            r#"kubeha_forwarding_configured{path="direct"} 1"#,
            r#"kubeha_forwarding_path{path="relay"} 1"#,
            r#"kubeha_forwarding_cause{cause="peer"} 1"#,
            r#"kubeha_forwarding_cause{cause="configured"} 0"#,
        ],
    );
    let text = wait_for_status(backup, "on eth0, by relay; ");
    assert!(!text.contains("Forwarding"), "{text}");
    assert_has(&text, "Still open here: 1 direct connection\n");
    drop(watch);
    eventually("status mentions it no more", || {
        !backup.cli(&["status"]).success().contains("Still open")
    });
}

/// Lets `node` send nothing from the VIP, as a switch that filters source addresses does.
pub fn filter_source_addresses(cluster: &Cluster, node: &Node) {
    cluster.lab.nft(&format!(
        "add table bridge security
         add chain bridge security ports {{ type filter hook prerouting priority 0; }}
         add rule bridge security ports iifname {} ip saddr {} drop",
        node.host.port(),
        cluster.service.ip()
    ));
}

#[test]
fn a_fault_is_explained_once_and_the_page_follows_it() {
    let cluster = start_direct(2, "{}");
    let holder = &cluster.nodes[cluster.holder()];
    let mut browser = Browser::start(&cluster.client_host);
    browser.open(&format!("http://{}/", admin_address(holder)));
    browser.wait_for_text("#path", "direct");
    browser.wait_for_text("#forwarding", "take the direct path, because ");

    filter_source_addresses(&cluster, &cluster.nodes[1 - cluster.holder()]);
    let text = wait_for_status(holder, "ALARM direct_unavailable");
    assert_has(
        &text,
        "Forwarding: relay, because of the alarm direct_unavailable\n",
    );
    wait_for_metrics(
        holder,
        &[
            r#"kubeha_alarm{kind="direct_unavailable"} 1"#,
            r#"kubeha_forwarding_cause{cause="blocked"} 1"#,
        ],
    );
    browser.wait_for_text("#path", "relay");
    browser.wait_for_text("#alarms", "filter source addresses");
    browser.wait_for_text("#forwarding", "take the relay path, because of the alarm");
    browser.resize(320, 640, true);
    browser.wait_until("document.documentElement.scrollWidth <= screen.width");
    assert_eq!(browser.complaints(), [] as [&serde_json::Value; 0]);
}

#[test]
fn a_drain_waits_for_the_owner_even_while_its_daemon_is_away() {
    let cluster = start_direct(2, "timeouts: {drain: 1h}");
    let holder = &cluster.nodes[cluster.holder()];
    let owner = &cluster.nodes[1 - cluster.holder()];
    let mut watch = direct_watch_on(&cluster, owner);
    let drain = ["drain", owner.name(), "--wait", "--force"];

    owner.process().stop();
    let waiting = Process::spawn("drain", &mut holder.command(&drain));
    waiting.wait_for_output(&format!("only kubeha-lb on {} can count", owner.name()));
    owner.start();
    waiting.wait_for_output(&format!("{} has 1 connection", owner.name()));
    assert!(watch.echoes() && waiting.is_running());
    drop(watch);
    assert!(waiting.wait().success());
    assert_has(&waiting.output(), "empty on every node");

    // An apiserver that has ended has no connections, whoever counts.
    owner.process().stop();
    owner.apiserver().kill();
    eventually("its end is noticed", || {
        backend(holder, owner.name()).health == Health::NotReady
    });
    assert_has(&holder.cli(&drain).success(), "no word from");
}

#[test]
fn a_diagnosis_probes_the_vip_and_not_this_nodes_shortcut() {
    let cluster = start_direct(2, "{}");
    let holder = &cluster.nodes[cluster.holder()];
    let backup = &cluster.nodes[1 - cluster.holder()];
    // The daemon runs on and keeps its rules alive, but can't be asked.
    let missing = cluster.lab.scratch().path().join("missing.sock");
    let diagnose = || {
        backup
            .cli(&["status", "--socket", missing.to_str().unwrap()])
            .stdout
    };
    eventually("only the daemon is missing", || {
        diagnose().contains("Broken layer: daemon")
    });

    holder.host.drop_incoming("ip daddr 192.0.2.100");
    eventually("the VIP is blamed", || {
        diagnose().contains("Broken layer: vip")
    });
    assert!(backup.host.client().backend(cluster.service).is_ok());
}
