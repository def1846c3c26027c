use std::thread;

use lab::Cluster;

use super::support::*;

#[test]
fn bare_hosts_that_all_check_at_once_get_no_finding() {
    let cluster = Cluster::builder(3).without_apiservers().build();
    thread::scope(|scope| {
        for node in &cluster.nodes {
            scope.spawn(|| Preflight::on_node(node).run().none());
        }
    });
}

#[test]
fn peers_that_have_not_started_are_normal_and_nothing_is_changed() {
    for cluster in [
        hosts(2),
        Cluster::builder(2).ipv6().yaml("secret: null").build(),
    ] {
        let host = &cluster.nodes[0].host;
        let state = || {
            host.exec("ip", &["-brief", "address"]) + &host.ip("route") + &host.nft("list ruleset")
        };
        let before = state();
        let mut preflight = Preflight::on(&cluster);
        let root = preflight.root();
        let text = lab::run(preflight.command.arg("--root").arg(root)).success();
        assert_eq!(text, "cp1: no problems found\n");
        assert_eq!(state(), before);
        assert!(!cluster.nodes[0].socket().exists());
    }
}

#[test]
fn running_daemons_get_no_finding_and_notice_nothing() {
    for builder in [
        Cluster::builder(2),
        Cluster::builder(2).ipv6().yaml("port: 6443"),
    ] {
        let cluster = builder.start();
        for node in &cluster.nodes {
            Preflight::on_node(node).run().none();
        }
        for node in &cluster.nodes {
            let vip = node.status().vip.unwrap();
            assert_eq!(vip.adverts_rejected.values().sum::<u64>(), 0);
            assert_eq!(
                node.log().matches("channel to peer").count()
                    - node.log().matches("no channel to peer").count(),
                1,
                "{}",
                node.log()
            );
        }
    }
}

#[test]
fn a_peer_that_holds_the_vip_is_normal() {
    let cluster = hosts(3);
    cluster.nodes[1].start();
    cluster.holder();
    Preflight::on(&cluster).run().none();
}

#[test]
fn a_node_without_an_entry_of_its_own_is_normal() {
    let cluster = Cluster::builder(1)
        .ipv6()
        .yaml("{nodes: null, backends: [{address: 192.0.2.11}]}")
        .build();
    Preflight::on(&cluster).run().none();
}

#[test]
fn a_copy_of_the_vip_on_loopback_is_not_taken_for_ours() {
    let cluster = hosts(1);
    let host = &cluster.nodes[0].host;
    host.ip("address add 192.0.2.100/32 dev lo");
    let with_arp_ignore = |value| {
        let preflight = Preflight::on(&cluster).file("proc/sys/net/ipv4/conf/eth0/arp_ignore", "0");
        preflight
            .file("proc/sys/net/ipv4/conf/all/arp_ignore", value)
            .run()
    };
    with_arp_ignore("1").none();
    with_arp_ignore("0").only("warning[vip-in-use]", &["answers ARP", "strictARP"]);
}
