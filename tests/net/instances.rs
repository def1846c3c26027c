//! Several instances on one host, each with the VIP on the apiserver's port.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use lab::{Cluster, Node, Process, eventually, holds_for};
use serde_json::json;

use super::inside::ip;
use super::interception::PORT;
use crate::bootstrap::direct::uninstall;
use crate::upgrade::releases;

const SECOND_TABLE: &str = "table inet kubeha_lb_192_0_2_101_6443\n";
const SHARED_TABLE: &str = "table inet kubeha_lb\n";

fn second_vip() -> IpAddr {
    ip("192.0.2.101")
}

/// Another instance on `node`'s host, once it has its VIP.
fn start_second(node: &Node, binary: &Path) -> Process {
    let scratch = node.host.lab().scratch();
    let mut config = node.config();
    config["vip"] = json!(second_vip());
    config["peerPort"] = json!(9405);
    config["vrrp"] = json!({"routerId": 77});
    config["admin"] = json!({"listen": "127.0.0.1:9404", "socket": scratch.path().join("2/sock")});
    let mut command = node.host.command(binary);
    command.args(["run", "--config"]);
    command.arg(scratch.write("second.yaml", config.to_string()));
    let process = Process::spawn("the second kubeha-lb", &mut command);
    process.wait_for_output("took the VIP");
    process
}

fn tables(node: &Node) -> String {
    node.host.nft("list tables")
}

#[test]
fn each_keeps_its_table_through_the_others_start_death_and_uninstall() {
    let cluster = Cluster::builder(1)
        .yaml("{port: 6443, forwarding: direct}")
        .start();
    let node = &cluster.nodes[0];
    let second = start_second(node, &lab::binary());
    let second_service = SocketAddr::new(second_vip(), PORT);
    holds_for(Duration::from_millis(1500), "no table is restored", || {
        !(node.log() + &second.output()).contains("restor")
    });
    assert!(tables(node).contains(SECOND_TABLE));

    node.process().kill();
    let is_alive = |vip: &str| {
        let set = format!("list set inet kubeha_lb_192_0_2_{vip}_6443 alive");
        node.host.nft(&set).contains("elements")
    };
    eventually("the dead one's table stands aside", || !is_alive("100"));
    assert!(is_alive("101"));
    uninstall(node, &[]).success();
    let left = tables(node);
    assert!(!left.contains("192_0_2_100"), "{left}");
    assert!(left.contains(SECOND_TABLE), "{left}");
    assert!(left.contains("table ip kubeha_lb_192_0_2_101"), "{left}");

    // On a port of its own, it has no such table and only looks for leftovers.
    node.configure("{port: 8443, forwarding: relay}");
    node.start();
    node.process().wait_for_output("started as");
    assert!(node.process().stop().success());
    assert_eq!(tables(node), left);
    assert!(!second.output().contains("restor"));
    cluster.client().backend(second_service).unwrap();
}

#[test]
fn a_releases_table_stays_while_it_runs_and_goes_once_it_is_a_leftover() {
    let cluster = Cluster::builder(1).yaml("port: 6443").build();
    let node = &cluster.nodes[0];
    let released = start_second(node, &releases::binaries()[0]);
    let start_and_stop = || {
        node.start();
        node.process().wait_for_output("started as");
        assert!(node.process().stop().success());
    };
    start_and_stop();
    uninstall(node, &[]).success();
    assert_eq!(tables(node), SHARED_TABLE);
    assert!(!released.output().contains("restored"));

    released.kill();
    start_and_stop();
    assert_eq!(tables(node), "");
}
