use kubeha_lb::config;
use kubeha_lb::model::ClientUpdate;
use kubeha_lb::model::{Channel, DirectMessage, NodeView, Role};
use kubeha_lb::peers::{self, Event, Listener, Message, Peers};
use tokio::sync::mpsc;

use super::support::*;

#[tokio::test]
async fn nodes_that_dial_each_other_at_once_come_up_once_and_lose_nothing() {
    for _ in 0..20 {
        let lan = Lan::new();
        let (mut cp11, mut cp12) = lan.pair().await;
        assert_undisturbed(&mut cp11, &mut cp12).await;
    }
}

#[tokio::test]
async fn an_idle_connection_stays_up_and_learns_the_clock_offset() {
    let lan = Lan::new();
    let (mut cp11, mut cp12) = lan.pair().await;
    tokio::time::sleep(peers::SILENCE * 3 / 2).await;
    assert_undisturbed(&mut cp11, &mut cp12).await;
    let status = cp11.status("cp12");
    assert_eq!((status.channel, status.reason), (Channel::Up, None));
    assert!(status.clock_offset_seconds.unwrap().abs() < 0.3);
}

#[tokio::test]
async fn a_new_peer_gets_only_the_latest_view_and_then_each_change() {
    let view = |role| NodeView {
        role,
        ..NodeView::default()
    };
    let lan = Lan::new();
    let cp11 = lan.start(11, &[11, 12]);
    cp11.peers.publish(view(Role::Fault));
    cp11.peers.publish(view(Role::Backup));
    let mut cp12 = lan.start(12, &[11, 12]);
    assert_eq!(cp12.next().await, up("cp11"));
    assert_eq!(
        cp12.next().await,
        Event::View(peer("cp11"), view(Role::Backup))
    );

    cp11.peers.publish(view(Role::Holder));
    assert_eq!(
        cp12.next().await,
        Event::View(peer("cp11"), view(Role::Holder))
    );
    assert_eq!(cp12.status("cp11").view, Some(view(Role::Holder)));
}

#[tokio::test]
async fn a_broadcast_reaches_every_peer_and_a_send_only_one() {
    let lan = Lan::new();
    let mut nodes = [11, 12, 13].map(|me| lan.start(me, &[11, 12, 13]));
    for node in &mut nodes {
        assert!(matches!(node.next().await, Event::Up(_)));
        assert!(matches!(node.next().await, Event::Up(_)));
    }
    let [cp11, cp12, cp13] = &mut nodes;
    assert!(cp11.peers.send("cp12", Message::TakeOver));
    assert!(!cp11.peers.send("cp14", Message::TakeOver));
    cp11.peers.broadcast(Message::Rebalance);
    assert_eq!(cp12.next().await, from("cp11", Message::TakeOver));
    assert_eq!(cp12.next().await, from("cp11", Message::Rebalance));
    assert_eq!(cp13.next().await, from("cp11", Message::Rebalance));
}

#[tokio::test]
async fn full_tables_arrive_whole_and_an_urgent_message_overtakes_them() {
    let lan = Lan::new();
    let (cp11, mut cp12) = lan.pair().await;
    let table = stick_table(204_800);
    let (opened, closed) = (connections(0..50_000), connections(100..400));
    cp11.peers.broadcast(Message::StickEntries(table.clone()));
    cp11.peers.broadcast(Message::Clients(ClientUpdate {
        replace: true,
        opened: opened.clone(),
        closed: closed.clone(),
    }));

    let (mut got_table, mut got_opened, mut got_closed) = (vec![], vec![], vec![]);
    let (mut asked_at, mut answered_at) = (None, None);
    while got_closed.len() < closed.len() {
        match cp12.next().await {
            Event::Message(_, Message::StickEntries(piece)) => got_table.extend(piece),
            Event::Message(
                _,
                Message::Clients(ClientUpdate {
                    replace,
                    opened,
                    closed,
                }),
            ) => {
                assert_eq!(replace, got_opened.is_empty(), "only the first replaces");
                got_opened.extend(opened);
                got_closed.extend(closed);
            }
            Event::Message(_, Message::TakeOver) => answered_at = Some(got_table.len()),
            other => panic!("{other:?}"),
        }
        if asked_at.is_none() && got_table.len() > 50_000 {
            asked_at = Some(got_table.len());
            cp11.peers.broadcast(Message::TakeOver);
        }
    }
    assert!(got_table == table && got_opened == opened && got_closed == closed);
    let waited_behind = answered_at.unwrap() - asked_at.unwrap();
    assert!(waited_behind < 12_000, "{waited_behind} entries");
}

#[tokio::test]
async fn a_long_direct_list_arrives_whole_and_before_the_change_that_follows_it() {
    let lan = Lan::new();
    let (cp11, mut cp12) = lan.pair().await;
    let direct = |update| Message::Direct(DirectMessage::Clients(update));
    // Several times what one frame can hold.
    let list = ClientUpdate {
        replace: true,
        opened: connections(0..50_000),
        closed: connections(100..400),
    };
    let change = ClientUpdate {
        closed: connections(49_999..50_000),
        ..ClientUpdate::default()
    };
    cp11.peers.broadcast(direct(list.clone()));
    cp11.peers.broadcast(direct(change.clone()));

    let mut got = ClientUpdate::default();
    while got.closed.len() < list.closed.len() {
        let Event::Message(_, Message::Direct(DirectMessage::Clients(piece))) = cp12.next().await
        else {
            panic!("a piece came as another kind of message");
        };
        assert_eq!(
            piece.replace,
            got.opened.is_empty(),
            "only the first replaces"
        );
        got.opened.extend(piece.opened);
        got.closed.extend(piece.closed);
    }
    assert!(got.opened == list.opened && got.closed == list.closed);
    assert_eq!(cp12.next().await, from("cp11", direct(change)));
}

#[tokio::test]
async fn an_empty_list_still_replaces_the_last() {
    let lan = Lan::new();
    let (cp11, mut cp12) = lan.pair().await;
    let nobody = Message::Clients(ClientUpdate {
        replace: true,
        opened: vec![],
        closed: vec![],
    });
    cp11.peers.broadcast(nobody.clone());
    assert_eq!(cp12.next().await, from("cp11", nobody));
}

#[tokio::test]
async fn one_listener_answers_both_families() {
    let listener = Listener::bind(0).unwrap();
    let mut settings = Lan::new().settings(11, &[11]);
    settings.port = listener.local_addr().unwrap().port();
    let _cp11 = Peers::start(listener, settings.clone(), mpsc::channel(1).0);

    for ip in ["127.0.0.1", "::1"].map(|ip| ip.parse().unwrap()) {
        settings.nodes = vec![config::Node::new("cp11", ip)].into();
        assert_eq!(peers::probe(&settings, ip).await.unwrap().name, "cp11");
    }
    let error = Listener::bind(settings.port).unwrap_err().to_string();
    assert!(
        error.contains("is in use") && error.contains("peerPort"),
        "{error}"
    );
}

#[tokio::test]
async fn a_probe_is_not_taken_for_the_node_that_it_runs_on() {
    let lan = Lan::new();
    let mut cp11 = lan.start(11, &[11, 12]);
    let settings = lan.settings(12, &[11, 12]);
    let probed = peers::probe(&settings, address(11)).await.unwrap();
    assert_eq!(probed.name, "cp11");
    assert!(probed.clock_offset_seconds.abs() <= probed.round_trip.as_secs_f64());
    assert!(cp11.events.is_empty());

    let mut cp12 = lan.start(12, &[11, 12]);
    assert_eq!(
        (cp11.next().await, cp12.next().await),
        (up("cp12"), up("cp11"))
    );
    peers::probe(&settings, address(11)).await.unwrap();
    assert_undisturbed(&mut cp11, &mut cp12).await;
    assert_eq!(cp11.peers.callers(), []);
}
