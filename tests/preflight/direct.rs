//! What preflight says where the config asks for direct forwarding.

use lab::{Cluster, Node, eventually};

use super::support::*;
use crate::admin::forwarding::{DIRECT, start_direct};

const CAN: &str = "note[direct]: this host's kernel can do direct forwarding\n";
const CILIUM: &str = "run/cilium/state/agent-runtime-config.json";

fn one_host(yaml: &str) -> Cluster {
    Cluster::builder(1).yaml(DIRECT).yaml(yaml).build()
}

fn text(node: &Node) -> String {
    let mut preflight = Preflight::on_node(node);
    let root = preflight.root();
    lab::run(preflight.command.arg("--root").arg(root)).success()
}

#[test]
fn a_host_that_can_is_told_so_and_of_its_firewall_and_the_trial_leaves_nothing() {
    let cluster = one_host(
        "{vip: [192.0.2.100, '2001:db8::100'], \
          nodes: [{name: cp1, address: 192.0.2.11, secondaryAddress: '2001:db8::11'}], \
          backends: [{address: '192.0.2.11:7443'}]}",
    );
    let node = &cluster.nodes[0];
    node.host.sysctl("netfilter/nf_conntrack_acct", "0");
    let text = text(node);
    let firewall = "port 7443 apply to direct clients, in place of those for `port` 8443";
    assert!(text.contains(CAN) && text.contains(firewall), "{text}");
    assert!(text.ends_with("cp1: no problems found\n"), "{text}");
    assert_eq!(node.host.nft("list ruleset"), "");
    let accounting = ["/proc/sys/net/netfilter/nf_conntrack_acct"];
    assert_eq!(node.host.exec("cat", &accounting), "0\n");
}

#[test]
fn on_the_apiservers_own_port_the_firewall_needs_no_word() {
    let cluster = one_host("port: 6443");
    let expected = format!("{CAN}\ncp1: no problems found\n");
    assert_eq!(text(&cluster.nodes[0]), expected);
}

#[test]
fn a_kernel_that_refuses_the_rules_is_a_warning() {
    let cluster = one_host("{}");
    // A chain can't change its hook, so this makes the kernel refuse the trial.
    cluster.nodes[0].host.nft(
        "add table ip trial_kubeha_lb_192_0_2_100_8443
         add chain ip trial_kubeha_lb_192_0_2_100_8443 prerouting { type filter hook input priority 0; }",
    );
    let words = [
        "will take the relay",
        "kernel refuses",
        "`forwarding: relay`",
    ];
    Preflight::on(&cluster)
        .run()
        .only("warning[direct]", &words);
    assert!(!text(&cluster.nodes[0]).contains(CAN));
}

#[test]
fn without_net_admin_it_says_that_it_could_not_try() {
    let cluster = one_host("{}");
    let preflight = Preflight::on(&cluster).under("setpriv", &["--bounding-set=-net_admin"]);
    let words = ["could not be tried", "NET_ADMIN"];
    preflight.run().has("warning[direct]", &words);
}

#[test]
fn a_setting_that_forces_the_relay_is_named_and_nothing_is_tried() {
    let text = text(&one_host("timeouts: {idle: 1h}").nodes[0]);
    assert!(
        text.contains("warning[config]") && text.contains("`timeouts.idle`"),
        "{text}"
    );
    assert!(!text.contains("note["), "{text}");
}

#[test]
fn network_plugins_that_bypass_netfilter_are_named_only_under_direct_forwarding() {
    let cluster = one_host("{}");
    let with = |path, text| Preflight::on(&cluster).file(path, text);
    let host_routing = r#"{"EnableIPv4": true, "EnableHostLegacyRouting": false}"#;
    for (path, text, name) in [
        ("sys/fs/bpf/tc/globals/cali_v4_ct3", "", "Calico"),
        ("sys/class/net/bpfin.cali/mtu", "1500", "Calico"),
        (CILIUM, host_routing, "Cilium"),
        (
            CILIUM,
            r#"{"UnsafeDaemonConfigOption": {"EnableHostLegacyRouting": false}}"#,
            "Cilium",
        ),
    ] {
        let words = [name, "`forwarding: relay`"];
        with(path, text)
            .run()
            .only("warning[network-plugin]", &words);
    }
    with(
        CILIUM,
        r#"{"EnableIPv4": false, "EnableHostLegacyRouting": true}"#,
    )
    .file("sys/fs/bpf/tc/globals/cilium_ct4_global", "")
    .file("sys/class/net/vxlan.calico/mtu", "1450")
    .run()
    .none();
    cluster.nodes[0].configure("forwarding: relay");
    with(CILIUM, host_routing).run().none();
}

#[test]
fn beside_running_daemons_nothing_is_found_and_the_endpoint_is_probed_through_the_holder() {
    let cluster = start_direct(2, "log: {access: true}");
    let holder = &cluster.nodes[cluster.holder()];
    let backup = &cluster.nodes[1 - cluster.holder()];
    let addresses = holder.host.ip("address show secondary");
    assert!(addresses.contains("192.0.2.100/24"), "{addresses}");

    // The backup's own rules would make it a direct connection, which the holder never sees.
    let logged = format!("client={}:", backup.host.address());
    let relayed = || holder.log().matches(&logged).count();
    let before = relayed();
    Preflight::on_node(backup).run().none();
    eventually("the holder has relayed the probe", || relayed() > before);
    assert!(!backup.log().contains(&logged), "{}", backup.log());

    Preflight::on_node(holder).run().none();
    for node in &cluster.nodes {
        assert!(!node.log().contains("restoring"), "{}", node.log());
    }
}
