use std::net::TcpListener;

use lab::{Cluster, Signal};

use super::support::*;

#[test]
fn a_vip_that_is_a_nodes_address_is_a_finding_like_any_other() {
    let cluster = hosts(1);
    cluster.nodes[0].configure("vip: 192.0.2.11");
    Preflight::on(&cluster)
        .run()
        .only("error[config]", &["config.yaml:", "address of node cp1"]);

    let text = cluster.nodes[0].cli(&["preflight"]).stdout;
    assert!(text.starts_with("error[config]: "), "{text}");
    assert!(text.ends_with("\n  fix: choose an unused address on the nodes' network\n\nthis host: 1 error, 0 warnings\n"));
}

#[test]
fn a_host_that_is_not_the_node() {
    let cluster = hosts(2);
    let mut as_another = Preflight::on(&cluster);
    as_another.command.args(["--node", "cp2"]);
    as_another
        .run()
        .only("error[node]", &["does not have 192.0.2.12"]);

    cluster.nodes[0].configure("nodes: [{name: cp1, address: 192.0.2.99}]");
    Preflight::on(&cluster)
        .run()
        .only("error[node]", &["none of the addresses", "192.0.2.99"]);
}

#[test]
fn an_interface_that_is_missing_down_or_not_ethernet() {
    let cluster = hosts(1);
    let node = &cluster.nodes[0];
    node.configure("interface: ens33");
    Preflight::on(&cluster)
        .run()
        .only("error[interface]", &["`ens33`", "eth0"]);
    node.configure("interface: lo");
    Preflight::on(&cluster)
        .run()
        .only("warning[interface]", &["not Ethernet"]);
    node.configure("interface: null");
    node.host.set_carrier(false);
    Preflight::on(&cluster)
        .run()
        .only("error[interface]", &["no carrier"]);
}

#[test]
fn a_vip_that_the_interface_cannot_serve() {
    let cluster = Cluster::builder(1).without_apiservers().build();
    cluster.nodes[0].configure("vip: [198.51.100.1, 198.18.0.1/24]");
    Preflight::on(&cluster)
        .run()
        .only("warning[interface]", &["198.51.100.1 is in no subnet"]);

    cluster.nodes[0].configure("vip: [192.0.2.100, '2001:db8::100']");
    let preflight = Preflight::on(&cluster).file("proc/sys/net/ipv6/conf/eth0/disable_ipv6", "1");
    preflight
        .run()
        .only("error[interface]", &["IPv6 is switched off"]);
}

#[test]
fn missing_capabilities_matter_only_with_a_vip() {
    let without = [
        "--bounding-set",
        "-net_raw,-net_admin",
        "--inh-caps",
        "-all",
    ];
    let findings = Preflight::on(&hosts(1)).under("setpriv", &without).run();
    findings.only(
        "error[capabilities]",
        &["CAP_NET_ADMIN and CAP_NET_RAW", "as root"],
    );
    Preflight::on(&balancer_only())
        .under("setpriv", &without)
        .run()
        .none();
}

#[test]
fn a_kernel_that_is_too_old() {
    let cluster = hosts(1);
    let on = |release| {
        Preflight::on(&cluster)
            .file("proc/sys/kernel/osrelease", release)
            .run()
    };
    on("2.6.32-754.el6.x86_64").only("error[kernel]", &["needs Linux 3.10"]);
    on("3.10.0-957.el7.x86_64").none();
}

#[test]
fn sharing_the_apiservers_port_is_tried_whatever_the_kernel_calls_itself() {
    let cluster = Cluster::builder(1).yaml("port: 6443").build();
    let host = &cluster.nodes[0].host;
    Preflight::on(&cluster)
        .file("proc/sys/kernel/osrelease", "4.18.0-553.x86_64")
        .run()
        .none();
    assert_eq!(host.nft("list ruleset"), "");

    // The kernel refuses any change to a table that another process owns.
    let table = "add table inet trial_kubeha_lb_192_0_2_100_6443 { flags owner; }";
    let script = format!("(echo '{table}'; sleep infinity) | nft -i");
    let _owner = host.spawn("sh", &["-c", &script]);
    lab::eventually("the table is there", || !host.nft("list tables").is_empty());
    Preflight::on(&cluster)
        .run()
        .only("error[kernel]", &["cannot set up the nftables table"]);
}

#[test]
fn each_busy_port_is_named_with_its_owner() {
    let cluster = balancer_only();
    let host = &cluster.nodes[0].host;
    for (key, address) in [
        ("`port`", "0.0.0.0:8443"),
        ("`admin.listen`", "127.0.0.1:8404"),
        ("`peerPort`", "[::]:8405"),
    ] {
        let _listener = host.run(|| TcpListener::bind(address).unwrap());
        let owner = format!("(pid {})", std::process::id());
        Preflight::on(&cluster)
            .run()
            .only("error[port]", &[key, &owner]);
    }
    cluster.nodes[0].configure("admin: {listen: '192.0.2.77:8404'}");
    Preflight::on(&cluster)
        .run()
        .only("error[port]", &["cannot listen on 192.0.2.77:8404"]);
}

#[test]
fn files_that_the_daemon_could_not_use() {
    let cluster = balancer_only();
    cluster.nodes[0].configure("{secret: null, secretFile: key, healthCheck: {caFile: ca.crt}}");
    let findings = Preflight::on(&cluster).run();
    findings.has("error[files]", &["`secretFile`"]);
    findings.has("error[files]", &["caFile"]);

    cluster.lab.scratch().write("cp1/key", "docker\n");
    cluster.lab.scratch().write("cp1/ca.crt", lab::ca().pem());
    Preflight::on(&cluster)
        .run()
        .only("warning[files]", &["can be guessed"]);
}

#[test]
fn a_frozen_daemon() {
    let cluster = balancer_only();
    let node = &cluster.nodes[0];
    node.start();
    lab::eventually("it answers", || node.cli(&["status"]).succeeded());
    node.process().signal(Signal::STOP);
    Preflight::on(&cluster)
        .run()
        .only("error[daemon]", &["frozen"]);
}
