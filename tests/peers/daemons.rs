//! The channel between real daemons, each on a host of the lab.

use kubeha_lb::model::{AlarmKind, Channel};
use lab::{Cluster, eventually};

#[test]
fn a_wrong_secret_is_logged_once_on_each_side_and_never_shown() {
    let cluster = Cluster::builder(2).yaml("vip: null").build();
    cluster.nodes[1].configure("secret: tr0ub4dor-of-another-cluster");
    cluster.nodes.iter().for_each(|node| node.start());
    for node in &cluster.nodes {
        eventually("it keeps failing", || {
            node.status().peers[0].auth_failures >= 4
        });
        let status = node.status();
        assert!(
            status
                .alarms
                .iter()
                .any(|alarm| alarm.kind == AlarmKind::WrongSecret)
        );
        let log = node.log();
        assert_eq!(log.matches("wrong secret").count(), 1, "{log}");
        assert!(!format!("{log}{status:?}").contains("tr0ub4dor"));
    }
}

#[test]
fn a_partition_is_told_from_a_kill_and_both_heal() {
    let cluster = Cluster::builder(2).yaml("vip: null").build();
    let [cp1, cp2] = &cluster.nodes[..] else {
        unreachable!("two were asked for");
    };
    let wait_until_up = || {
        let is_up = |node: &lab::Node| node.status().peers[0].channel == Channel::Up;
        eventually("the channel is up", || is_up(cp1) && is_up(cp2));
    };
    cp1.start();
    cp2.start();
    wait_until_up();

    cp2.host.cut();
    for node in [cp1, cp2] {
        node.process().wait_for_output("it was silent");
    }
    cp2.host.restore();
    wait_until_up();
    assert!(!(cp1.log() + &cp2.log()).contains("its process ended"));

    cp2.process().kill();
    cp1.process().wait_for_output("its process ended");
    cp2.start();
    wait_until_up();
}
