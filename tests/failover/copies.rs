//! The VIP is also on `kube-ipvs0` or `lo` on every master, so a backup would answer itself.

use kubeha_lb::model::{AlarmKind, Role};
use lab::{Cluster, ClusterBuilder, Node, VIP};

use super::support::*;

fn with_copies(builder: ClusterBuilder, arp_ignore: &str) -> Cluster {
    let cluster = builder.priorities(&[200, 150, 100]).build();
    for (node, device) in cluster.nodes.iter().zip(["kube-ipvs0", "lo", "kube-ipvs0"]) {
        node.host.sysctl("ipv4/conf/all/arp_ignore", arp_ignore);
        node.host.ip(&format!(
            "link add kube-ipvs0 type bridge
             address add {VIP}/32 dev {device}"
        ));
    }
    cluster.nodes[0].start();
    wait_for_role(&cluster.nodes[0], Role::Holder);
    others(&cluster, 0).for_each(Node::start);
    cluster
}

fn one_holder_after_another_is_replaced(builder: ClusterBuilder) {
    let cluster = with_copies(builder, "1");
    all_become_healthy(&cluster);
    serves(&cluster);
    cluster.nodes[0].host.cut();
    client_learns_of(&cluster, 1);
    serves(&cluster);

    cluster.nodes[1].host.drop_incoming("tcp dport 8443");
    client_learns_of(&cluster, 2);
    serves(&cluster);
    wait_for_role(&cluster.nodes[1], Role::Backup);
    assert!(describe(&cluster.nodes[1].host, VIP).contains("lo"));
}

#[test]
fn a_dead_or_unreachable_holder_is_replaced() {
    one_holder_after_another_is_replaced(Cluster::builder(3));
}

#[test]
fn a_dead_or_unreachable_holder_is_replaced_on_the_direct_path() {
    one_holder_after_another_is_replaced(Cluster::builder(3).yaml("forwarding: direct"));
}

#[test]
fn a_copy_that_answers_arp_is_named_and_never_yielded_to() {
    let cluster = with_copies(Cluster::builder(2), "0");
    let message = wait_for_alarm(&cluster.nodes[0], AlarmKind::VipConflict);
    assert!(message.contains("arp_ignore"), "{message}");
    std::thread::sleep(A_WHILE);
    assert_eq!(transitions(&cluster), [1, 0]);

    cluster.nodes[0].process().kill();
    wait_for_role(&cluster.nodes[1], Role::Holder);
}
