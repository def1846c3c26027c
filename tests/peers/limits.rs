use kubeha_lb::peers::wire::{Frame, MAX_FRAME};
use kubeha_lb::peers::{MAX_CALLERS, MAX_HANDSHAKES, Message};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::support::*;

#[tokio::test]
async fn a_frame_at_the_limit_passes_and_a_longer_one_ends_the_connection() {
    let lan = Lan::new();
    let mut cp11 = lan.start(11, &[11]);
    let mut peer = Scripted::join(&lan, &mut cp11, 11).await;
    peer.send_body(&("rebalance {}".to_owned() + &" ".repeat(MAX_FRAME - 12)))
        .await;
    assert_eq!(cp11.next().await, from("cp99", Message::Rebalance));

    peer.send_bytes(&(MAX_FRAME as u32 + 1).to_be_bytes()).await;
    assert_eq!(cp11.next().await, down("cp99", Parting::Silence));
    assert!(peer.goodbye().await.contains("over the limit"));
}

#[tokio::test]
async fn a_peer_that_falls_behind_is_dropped_so_that_it_starts_afresh() {
    for (message, fits) in [
        (Message::StickEntries(stick_table(1000)), 400),
        (Message::Rebalance, 1024),
    ] {
        let lan = Lan::new();
        let (mut cp11, mut cp12) = lan.pair().await;
        let queued = (0..2000).take_while(|_| cp11.peers.send("cp12", message.clone()));
        assert_eq!(queued.count(), fits);
        assert_eq!(cp11.next().await, down("cp12", Parting::Silence));
        assert_eq!(
            cp12.next().await,
            down("cp11", Parting::Goodbye),
            "nobody died"
        );
        assert_eq!(
            (cp11.next().await, cp12.next().await),
            (up("cp12"), up("cp11"))
        );
    }
}

#[tokio::test]
async fn a_goodbye_follows_a_frame_that_was_cut_short() {
    let lan = Lan::new();
    let mut cp11 = lan.start(11, &[11]);
    let mut peer = Scripted::join(&lan, &mut cp11, 11).await;
    cp11.peers
        .broadcast(Message::StickEntries(stick_table(50_000)));
    assert_eq!(cp11.next().await, down("cp99", Parting::Silence));
    assert!(peer.goodbye().await.contains("silent"));
}

#[tokio::test]
async fn idle_callers_are_evicted_and_lock_no_peer_out() {
    let lan = Lan::new();
    let mut cp11 = lan.start(11, &[11]);
    let mut idle = Vec::new();
    for index in 0..MAX_HANDSHAKES * 2 {
        idle.push(lan.connect(100 + (index % 32) as u8, 11).await);
    }
    // Unlisted, so cp11 neither dials nor favours it.
    let _cp12 = lan.start(12, &[11, 12]);
    assert_eq!(cp11.next().await, up("cp12"));
    let is_open = |stream: &&tokio::net::TcpStream| {
        let mut byte = [std::mem::MaybeUninit::uninit()];
        socket2::SockRef::from(*stream).peek(&mut byte).is_err()
    };
    assert!(idle.iter().filter(is_open).count() <= MAX_HANDSHAKES);

    for mut stream in idle {
        let closed = timeout(PATIENCE, stream.read(&mut [0])).await;
        assert_eq!(closed.unwrap().unwrap_or(0), 0);
    }
    assert!(
        cp11.peers.callers()[0]
            .reason
            .contains("did not finish in time")
    );
}

#[tokio::test]
async fn only_the_latest_callers_are_remembered() {
    let lan = Lan::new();
    let cp11 = lan.start(11, &[11]);
    for host in 100..140 {
        let mut stream = lan.connect(host, 11).await;
        stream.write_all(b"GET / HTTP/1.1\r\n\r\n").await.unwrap();
        let _ = stream.read_to_end(&mut Vec::new()).await;
    }
    let callers = cp11.peers.callers();
    assert_eq!(
        (callers.len(), callers[0].address),
        (MAX_CALLERS, address(139))
    );
    assert!(callers[0].reason.contains("does not speak"), "{callers:?}");
    assert_eq!(cp11.peers.alarms(), []);
}

#[tokio::test]
async fn a_name_that_could_forge_a_log_line_is_refused() {
    let lan = Lan::new();
    let cp11 = lan.start(11, &[11]);
    let mut peer = Scripted::call(&lan, 11).await;
    peer.send_body(r#"hello {"name":"a\nb","instance":0,"clock":0,"proofs":[]}"#)
        .await;
    assert_eq!(peer.next().await, None::<Frame>);
    assert_eq!(cp11.peers.statuses(), []);
}
