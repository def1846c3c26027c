//! Every rollout makes the nodes' lists differ for a while.

use kubeha_lb::model::Channel;
use kubeha_lb::peers::Event;

use super::support::*;

fn names(node: &Node) -> Vec<(String, Channel)> {
    let statuses = node.peers.statuses().into_iter();
    statuses.map(|peer| (peer.name, peer.channel)).collect()
}

#[tokio::test]
async fn a_node_that_only_one_side_lists_is_a_peer() {
    let lan = Lan::new();
    let (mut cp11, mut cp12) = (lan.start(11, &[11]), lan.start(12, &[11, 12]));
    assert_eq!(
        (cp11.next().await, cp12.next().await),
        (up("cp12"), up("cp11"))
    );
    assert_eq!(cp11.status("cp12").address, address(12));

    for nodes in [&[11, 12][..], &[11]] {
        cp11.peers.reconfigure(lan.settings(11, nodes));
        assert_undisturbed(&mut cp11, &mut cp12).await;
        assert_eq!(names(&cp11), [("cp12".into(), Channel::Up)]);
    }
}

#[tokio::test]
async fn a_node_that_is_added_is_dialled() {
    let lan = Lan::new();
    let (mut cp11, _cp12) = (lan.start(11, &[11]), lan.start(12, &[12]));
    cp11.peers.reconfigure(lan.settings(11, &[11, 12]));
    assert_eq!(cp11.next().await, up("cp12"));
}

#[tokio::test]
async fn a_readdressed_node_keeps_its_name() {
    let lan = Lan::new();
    let mut cp11 = lan.start(11, &[11, 12]);
    let mut moved = lan.settings(12, &[11, 12]);
    moved.nodes[1].address.0 = address(22);
    let mut cp12 = Node::start(moved.clone());
    assert_eq!(
        (cp11.next().await, cp12.next().await),
        (Event::Up(peer_at("cp12", 22)), up("cp11"))
    );
    assert_eq!(cp11.status("cp12").address, address(22));

    moved.me = "cp11".into();
    cp11.peers.reconfigure(moved);
    assert_undisturbed(&mut cp11, &mut cp12).await;
}

#[tokio::test]
async fn a_renamed_node_is_shown_once_under_its_new_name() {
    let lan = Lan::new();
    // Only cp11 dials: a call from cp12 could still go out with its old name.
    let (mut cp11, mut cp12) = (lan.start(11, &[11, 12]), lan.start(12, &[12]));
    assert_eq!(
        (cp11.next().await, cp12.next().await),
        (up("cp12"), up("cp11"))
    );
    cp12.settings.me = "master-b".into();
    cp12.settings.nodes[0].name = "master-b".into();
    cp12.peers.reconfigure(cp12.settings.clone());
    assert_eq!(cp11.next().await, down("cp12", Parting::Goodbye));
    assert_eq!(cp11.next().await, Event::Up(peer_at("master-b", 12)));
    assert_eq!(names(&cp11), [("master-b".into(), Channel::Up)]);
}

#[tokio::test]
async fn a_second_node_with_a_name_in_use_is_named_and_displaces_nobody() {
    let lan = Lan::new();
    let (mut cp11, mut cp12) = lan.pair().await;
    let mut copy = lan.settings(12, &[11, 12]);
    copy.nodes[1].address.0 = address(22);
    let twin = Node::start(copy);
    eventually("the twin is told", || {
        let reason = twin.status("cp11").reason;
        reason.unwrap().contains("two running nodes are named cp12")
    })
    .await;
    assert_undisturbed(&mut cp11, &mut cp12).await;
}
