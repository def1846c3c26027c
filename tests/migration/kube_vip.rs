//! Replacing kube-vip. Its leader is stood in for by what it does in ARP mode: it puts the VIP on
//! a host whose apiserver listens on every address, and sends no advertisements.

use lab::{Lab, VIP};

use super::rolling::{Observation, assert_none, assert_stays};
use super::site::{imported_cluster, start_and_wait};

#[test]
fn new_nodes_wait_while_the_leader_serves_and_take_over_when_it_goes() {
    let lab = Lab::new();
    let manifest = include_str!("../import/samples/kube-vip.yaml");
    let files = [lab.scratch().write("kube-vip.yaml", manifest)];
    let nodes = ["--node", "cp1=192.0.2.11,cp2=192.0.2.12,cp3=192.0.2.13"];
    let cluster = imported_cluster(lab, &nodes, &files, 6443);
    let leader = &cluster.nodes[0];
    leader.host.ip(&format!("address add {VIP}/32 dev eth0"));

    let observation = Observation::start(&cluster);
    cluster.nodes[1..].iter().for_each(start_and_wait);
    assert_stays(&cluster, 0);
    leader.host.ip(&format!("address del {VIP}/32 dev eth0"));
    let successor = cluster.successor(0);
    start_and_wait(leader);
    assert_eq!(cluster.settle(), successor);
    assert_none(&observation.finish(&["cp1", cluster.nodes[successor].name()]));
}
