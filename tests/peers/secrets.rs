use kubeha_lb::config::Secret;
use kubeha_lb::model::{AlarmKind, Channel};
use kubeha_lb::peers::Settings;

use super::support::*;

const NEW: &str = "the secret that replaces it";

fn with_secrets(settings: Settings, secrets: &[&str]) -> Settings {
    let secrets = secrets.iter().copied().map(Secret::new).collect();
    Settings {
        secrets,
        ..settings
    }
}

#[tokio::test]
async fn a_rotation_one_node_at_a_time_disconnects_nobody() {
    let lan = Lan::new();
    let (mut cp11, mut cp12) = lan.pair().await;
    for secrets in [&[SECRET, NEW][..], &[NEW, SECRET], &[NEW]] {
        cp11.use_secrets(secrets);
        assert_undisturbed(&mut cp11, &mut cp12).await;
        cp12.use_secrets(secrets);
        assert_undisturbed(&mut cp11, &mut cp12).await;
    }
}

#[tokio::test]
async fn nodes_at_neighbouring_stages_of_a_rotation_connect_whichever_dials() {
    let stages = [&[SECRET][..], &[SECRET, NEW], &[NEW, SECRET], &[NEW]];
    for pair in stages.windows(2) {
        for (calling, called) in [(pair[0], pair[1]), (pair[1], pair[0])] {
            let lan = Lan::new();
            let mut cp12 = Node::start(with_secrets(lan.settings(12, &[12]), called));
            let mut cp11 = Node::start(with_secrets(lan.settings(11, &[11, 12]), calling));
            assert_eq!(
                (cp11.next().await, cp12.next().await),
                (up("cp12"), up("cp11"))
            );
        }
    }
}

#[tokio::test]
async fn removing_a_secret_ends_the_connections_that_rest_on_it() {
    let lan = Lan::new();
    let (mut cp11, mut cp12) = lan.pair().await;
    cp11.use_secrets(&[NEW]);
    assert_eq!(cp11.next().await, down("cp12", Parting::Goodbye));
    assert_eq!(cp12.next().await, down("cp11", Parting::Goodbye));

    cp12.use_secrets(&[NEW]);
    assert_eq!(
        (cp11.next().await, cp12.next().await),
        (up("cp12"), up("cp11"))
    );
    assert_eq!(cp11.peers.alarms(), []);
}

#[tokio::test]
async fn a_wrong_secret_is_counted_and_named_on_both_sides_whichever_notices() {
    // With the second list the caller accepts the listener, which then turns the caller away.
    for wrong in [&[NEW][..], &[NEW, SECRET]] {
        let lan = Lan::new();
        let mut listening = lan.settings(12, &[11, 12]);
        let listener = Node::start(listening.clone());
        // Its own calls go to a port where nothing listens.
        let elsewhere = Lan::new();
        listening.port = elsewhere.port;
        listener.peers.reconfigure(listening);
        let caller = Node::start(with_secrets(lan.settings(11, &[11, 12]), wrong));

        for (node, other) in [(&caller, "cp12"), (&listener, "cp11")] {
            eventually("it is counted", || node.status(other).auth_failures > 0).await;
            let status = node.status(other);
            assert_eq!(status.channel, Channel::Down);
            assert!(status.reason.unwrap().contains("wrong secret"));
            let alarms = node.peers.alarms();
            assert_eq!(alarms[0].kind, AlarmKind::WrongSecret);
            assert!(alarms[0].message.contains(other), "{alarms:?}");
            assert!(node.events.is_empty());
        }
    }
}

#[tokio::test]
async fn a_stranger_with_another_secret_is_listed() {
    let lan = Lan::new();
    let cp11 = lan.start(11, &[11]);
    let _stranger = Node::start(with_secrets(lan.settings(50, &[11, 50]), &[NEW]));
    eventually("it is listed", || !cp11.peers.callers().is_empty()).await;
    let caller = &cp11.peers.callers()[0];
    assert_eq!(caller.address, address(50));
    assert!(caller.reason.contains("wrong secret"));
    assert!(cp11.peers.alarms()[0].message.contains("127.0.0.50"));
    assert_eq!(cp11.peers.statuses(), []);
}

#[tokio::test]
async fn without_a_secret_the_channel_is_off_until_one_is_set() {
    let lan = Lan::new();
    let mut cp11 = Node::start(with_secrets(lan.settings(11, &[11, 12]), &[]));
    let cp12 = lan.start(12, &[11, 12]);
    eventually("cp12 says why", || {
        cp12.status("cp11").reason.unwrap().contains("has a secret")
    })
    .await;
    assert_eq!(cp11.status("cp12").channel, Channel::Off);
    cp11.use_secrets(&[SECRET]);
    assert_eq!(cp11.next().await, up("cp12"));
}
