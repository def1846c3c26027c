//! The rolling switch from VRRP version 2 to 3, once keepalived is gone.

use lab::{Cluster, eventually};

use super::rolling::{Observation, assert_none, assert_stays};
use super::site::start_and_wait;

#[test]
fn nodes_switch_one_by_one_and_the_vip_stays_where_it_is() {
    let cluster = Cluster::builder(3)
        .yaml("vrrp: {version: 2, password: quince}")
        .build();
    cluster.nodes[0].start();
    assert_eq!(cluster.holder(), 0);
    cluster.nodes[1..].iter().for_each(start_and_wait);
    cluster.settle();
    let heard_by = |index: usize| cluster.status(index).vip.unwrap().adverts_received;

    let observation = Observation::start(&cluster);
    for index in [1, 2, 0] {
        let node = &cluster.nodes[index];
        node.configure("vrrp: {version: null, password: null}");
        eventually("the node reloads", || node.status().reload.reloads == 1);
        let before = heard_by(1);
        assert_stays(&cluster, 0);
        // Over those four seconds, at one a second and then at ten.
        let least = if index == 0 { 20 } else { 2 };
        assert!(
            heard_by(1) >= before + least,
            "after switching node {index}"
        );
    }
    assert_none(&observation.finish(&["cp1"]));
    for node in &cluster.nodes {
        let status = node.status();
        assert_eq!(status.alarms, []);
        assert_eq!(
            status.vip.unwrap().adverts_rejected.values().sum::<u64>(),
            0
        );
    }
}
