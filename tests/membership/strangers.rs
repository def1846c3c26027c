//! Hosts that must not become members.

use kubeha_lb::model::AlarmKind;
use lab::{Cluster, eventually};

use super::support::*;
use crate::failover::support::{alarm, serves, vip_status, wait_for_alarm};

#[test]
fn a_host_with_a_wrong_secret_is_no_member_and_no_second_holder() {
    let mut cluster = start(Cluster::builder(2));
    let holder = cluster.holder();
    let intruder = new_host(&cluster, "cp9", 19);
    intruder.configure("secret: another-secret-0123456789");
    intruder.start();
    cluster.nodes.push(intruder);
    let [cp1, cp2, intruder] = &cluster.nodes[..] else {
        unreachable!()
    };

    let message = wait_for_alarm(intruder, AlarmKind::WrongSecret);
    assert!(message.contains("cannot join the holder"), "{message}");
    let message = wait_for_alarm(&cluster.nodes[holder], AlarmKind::WrongSecret);
    assert!(message.contains("192.0.2.19"), "{message}");
    have_members(&[cp1, cp2], &["cp1", "cp2"]);
    have_members(&[intruder], &["cp9"]);
    assert_eq!(cluster.holders(), [holder]);

    // It has the highest address, and yet the member is the successor.
    cluster.nodes[holder].process().stop();
    assert_eq!(cluster.steady_holder_besides(&[]), 1 - holder);
    assert_eq!(vip_status(intruder).transitions, 0);
    serves(&cluster);

    cluster.nodes[holder].start();
    intruder.merge_config(serde_json::json!({"secret": cp1.config()["secret"]}));
    all_meet(&cluster);
}

#[test]
fn of_two_hosts_with_one_name_the_first_stays_and_both_are_told() {
    let mut cluster = start(Cluster::builder(2));
    let holder = cluster.holder();
    let clone = new_host(&cluster, "cp3", 13);
    // The holder tells a namesake of its own from one of a peer's in different ways.
    for original in [holder, 1 - holder] {
        let name = cluster.nodes[original].name();
        set_host_name(&clone, name);
        clone.start();
        let complaint = format!("two running nodes are named {name}");
        for node in [&clone, &cluster.nodes[holder]] {
            eventually(&format!("{} says: {complaint}", node.name()), || {
                alarm(node, AlarmKind::JoinFailed).is_some_and(|it| it.contains(&complaint))
            });
        }
        for node in &cluster.nodes {
            let addresses = node.status().backends.into_iter().map(|it| it.address);
            assert!(addresses.eq(["192.0.2.11:6443", "192.0.2.12:6443"]));
        }
        assert_eq!(vip_status(&clone).transitions, 0);
        assert_eq!(cluster.holders(), [holder]);
        clone.process().stop();
    }

    set_host_name(&clone, "cp3");
    clone.start();
    cluster.nodes.push(clone);
    all_meet(&cluster);
    cluster.nodes.iter().for_each(becomes_healthy);
}
