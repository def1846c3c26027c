//! Reloads, host names, an operator's commands and the access log.

use std::fs;
use std::io::ErrorKind;

use kubeha_lb::model::Health;
use lab::{Scratch, eventually, wait_for};
use serde_json::{Value, json};

use super::rig::{self, Rig, Server, Session, backend_address, backends, tally};

/// Backend c was down while 30 clients connected.
fn lopsided(yaml: &str) -> (Rig, Vec<(u8, Session)>) {
    let mut rig = Rig::start(3, &[yaml]);
    rig.servers[2] = None;
    rig.wait_for_health(2, Health::NotReady);
    let sessions = (1..=30).map(|client| (client, rig.open(client))).collect();
    rig.servers[2] = Some(Server::named(rig.host(), 2));
    (rig.settled(), sessions)
}

/// Returns how many clients had to reconnect.
fn reconnect_until_even(rig: &Rig, sessions: &mut [(u8, Session)]) -> usize {
    let mut reconnects = 0;
    eventually("the connections are even", || {
        for (client, session) in sessions.iter_mut().filter(|(_, one)| !one.echoes()) {
            *session = rig.open(*client);
            reconnects += 1;
        }
        tally(
            &sessions
                .iter()
                .map(|(_, one)| one.backend)
                .collect::<String>(),
        ) == [10; 3]
    });
    reconnects
}

#[test]
fn rebalance_closes_only_the_surplus_and_those_clients_stay_moved() {
    let (rig, mut sessions) = lopsided("rebalance: {rate: 20}");
    assert!(rig.node.cli(&["rebalance"]).success().contains("10"));
    assert_eq!(reconnect_until_even(&rig, &mut sessions), 10);
    assert_eq!(tally(&rig.visit(1..=30)), [10; 3]);
}

#[test]
fn the_automatic_mode_rebalances_unasked() {
    let (rig, mut sessions) = lopsided("rebalance: {automatic: true}");
    assert_eq!(reconnect_until_even(&rig, &mut sessions), 10);
    rig.process.wait_for_output("a rebalance will close 10");
}

#[test]
fn a_reload_drops_no_connection_and_a_removed_backend_drains() {
    let rig = Rig::start(2, &["timeouts: {drain: 1h}"]);
    let _third = Server::named(rig.host(), 2);
    let (on_a, on_b) = (rig.open(1), rig.open(2));
    rig.reload(&backends(&[
        json!({}),
        json!({"name": "c", "address": backend_address(2)}),
    ]));
    rig.wait_for_health(1, Health::Ready);
    assert_eq!(tally(&rig.visit(3..=6)), [2, 0, 2]);
    assert!(on_a.echoes() && on_b.echoes());
    assert_eq!(rig.backend(0).connections_total, 3, "its counters live on");

    rig.reload("timeouts: {drain: 100ms}");
    assert_eq!(on_b.end(), ErrorKind::UnexpectedEof);
    assert!(on_a.echoes());
}

#[test]
fn an_operators_commands_steer_and_close_connections() {
    let rig = Rig::start(3, &["timeouts: {drain: 200ms}"]);
    let sessions = [1, 2, 3].map(|client| rig.open(client));
    rig.node.cli(&["drain", "a"]).success();
    assert_eq!(sessions[0].end(), ErrorKind::UnexpectedEof);
    rig.command("set server kubernetes/b weight 3");
    assert_eq!(tally(&rig.visit(11..=18)), [0, 6, 2]);
    rig.command("shutdown sessions server kubernetes/b");
    assert_eq!(sessions[1].end(), ErrorKind::ConnectionReset);
    assert!(sessions[2].echoes());
}

#[test]
fn a_host_name_is_followed_while_running() {
    let files = Scratch::new();
    let hosts = files.write("hosts", "");
    let private_hosts = format!("mount --bind {hosts:?} /etc/hosts && exec \"$0\" \"$@\"");
    let host = rig::lone_host();
    let _servers = [0, 1].map(|index| Server::named(&host, index));
    let named = backends(&[json!({"address": "api.test:6443"})]);
    let wrapper = ["unshare", "--mount", "sh", "-c", &private_hosts];
    let rig = Rig::launch(&host, &wrapper, 1, &[&named, "timeouts: {drain: 100ms}"]);
    rig.process.wait_for_output("cannot resolve api.test");

    // Nothing listens at the first address.
    fs::write(&hosts, "::1 api.test\n127.0.1.1 api.test\n").unwrap();
    rig.wait_for_health(0, Health::Ready);
    let old = rig.open(1);
    assert_eq!(old.backend, 'a');

    fs::write(&hosts, "127.0.1.2 api.test\n").unwrap();
    assert_eq!(old.end(), ErrorKind::UnexpectedEof);
    assert_eq!(rig.visit([1]), "b");

    fs::write(&hosts, "").unwrap();
    rig.process.wait_for_output("keeps its last address");
    assert_eq!(rig.visit([1]), "b");
}

#[test]
fn the_access_log_is_off_by_default_and_says_how_each_connection_ended() {
    let rig = Rig::start(1, &["log: {format: json}"]);
    rig.visit([1]);
    eventually("it has ended", || rig.frontend().connections == 0);
    rig.reload("log: {access: true}");
    assert!(rig.open(2).echoes());
    rig::reset(rig.open(3).stream);

    let line = |client: &str| -> Value {
        wait_for("its line is logged", || {
            let output = rig.process.output();
            serde_json::from_str(output.lines().find(|line| line.contains(client))?).ok()
        })
    };
    let closed = line("\"127.0.2.2:");
    let fields = ["backend", "bytesToBackend", "bytesFromBackend", "ended"];
    assert_eq!(
        json!(fields.map(|name| &closed[name])),
        json!(["a", 4, 5, "client-closed"])
    );
    assert!(closed["durationMs"].is_u64());
    assert_eq!(line("\"127.0.2.3:")["ended"], "client-reset");
    assert!(!rig.process.output().contains("127.0.2.1:"));
    assert_eq!(rig.backend(0).bytes_from_backend, 7);
}
