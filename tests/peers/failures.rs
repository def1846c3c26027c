use std::time::{Instant, SystemTime, UNIX_EPOCH};

use kubeha_lb::model::Channel;
use kubeha_lb::peers::wire::{Frame, Heartbeat};
use kubeha_lb::peers::{self, Failure, SILENCE};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;

use super::support::*;

#[tokio::test]
async fn a_peer_whose_sockets_close_is_reported_closed_and_is_found_again() {
    let lan = Lan::new();
    let (mut cp11, cp12) = lan.pair().await;
    drop(cp12);
    assert_eq!(cp11.next().await, down("cp12", Parting::Closed));
    eventually("the refusal is named", || {
        let status = cp11.status("cp12");
        status.channel == Channel::Down && status.reason.unwrap().contains("refuses connections")
    })
    .await;

    // It lists nobody, so only cp11's retries can find it.
    let _cp12 = lan.start(12, &[12]);
    assert_eq!(cp11.next().await, up("cp12"));
}

#[tokio::test]
async fn a_reset_is_reported_closed() {
    let lan = Lan::new();
    let mut cp11 = lan.start(11, &[11]);
    let peer = Scripted::join(&lan, &mut cp11, 11).await;
    let socket = socket2::SockRef::from(peer.stream.get_ref().0);
    socket.set_linger(Some(std::time::Duration::ZERO)).unwrap();
    drop(peer);
    assert_eq!(cp11.next().await, down("cp99", Parting::Closed));
}

#[tokio::test]
async fn a_silent_peer_is_down_but_not_closed_and_is_told_why() {
    let lan = Lan::new();
    let mut cp11 = lan.start(11, &[11]);
    let started = Instant::now();
    let mut peer = Scripted::join(&lan, &mut cp11, 11).await;
    assert_eq!(cp11.next().await, down("cp99", Parting::Silence));
    assert!(started.elapsed() >= SILENCE);
    assert!(peer.goodbye().await.contains("silent"));
}

#[tokio::test]
async fn a_second_connection_from_a_peer_is_declined_and_the_first_stays() {
    let lan = Lan::new();
    let mut cp11 = lan.start(11, &[11]);
    let mut first = Scripted::join(&lan, &mut cp11, 11).await;
    let mut second = Scripted::call(&lan, 11).await;
    assert!(matches!(second.offer("cp99").await, Frame::Goodbye(_)));
    drop(second);
    first.send(&Frame::Message(peers::Message::TakeOver)).await;
    assert_eq!(cp11.next().await, from("cp99", peers::Message::TakeOver));
}

#[tokio::test]
async fn a_clock_that_is_ahead_has_a_positive_offset() {
    const AHEAD: i64 = 90_000_000;
    let lan = Lan::new();
    let mut cp11 = lan.start(11, &[11]);
    let mut peer = Scripted::join(&lan, &mut cp11, 11).await;
    while cp11.status("cp99").clock_offset_seconds.is_none() {
        if let Frame::Heartbeat(theirs) = peer.next().await.unwrap() {
            let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
            let clock = now.as_micros() as i64 + AHEAD;
            let lag = clock - theirs.clock;
            peer.send(&Frame::Heartbeat(Heartbeat { clock, lag })).await;
        }
    }
    let offset = cp11.status("cp99").clock_offset_seconds.unwrap();
    assert!((offset - 90.0).abs() < 0.3, "{offset}");
}

#[tokio::test]
async fn another_program_on_the_peer_port_is_named() {
    let lan = Lan::new();
    let web = TcpListener::bind((address(12), lan.port)).await.unwrap();
    let settings = lan.settings(11, &[11, 12]);
    let serve = async {
        let (mut stream, caller) = web.accept().await.unwrap();
        assert_eq!(
            caller.ip(),
            address(11),
            "calls come from the node's address"
        );
        stream
            .write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n")
            .await
            .unwrap();
        stream
    };
    let (outcome, _stream) = tokio::join!(peers::probe(&settings, address(12)), serve);
    assert_eq!(outcome, Err(Failure::Foreign));
}
