//! Every master runs `install` at the same moment.

use std::thread;
use std::time::Duration;

use kubeha_lb::model::Capacity;

use super::assert_fails;
use super::site::{SECRET, Site};
use crate::upgrade::releases;

/// Installs on all, and returns the most daemons that were away at once.
#[track_caller]
pub fn roll_out(site: &Site, settings: &str) -> usize {
    let (command, mut most_away) = (site.install(&format!("{settings}threads: 1")), 0);
    let outputs = site.serving(|| {
        thread::scope(|scope| {
            let installs = scope.spawn(|| site.on_all(&command));
            while !installs.is_finished() {
                let away = site.masters.iter().filter(|it| it.try_status().is_none());
                most_away = most_away.max(away.count());
                thread::sleep(Duration::from_millis(200));
            }
            installs.join().unwrap()
        })
    });
    for (master, output) in site.masters.iter().zip(outputs) {
        eprintln!("{}:\n{}", master.host.name(), output.stderr);
        assert!(output.success().ends_with("\nchanged\n"));
        let status = master.status();
        assert_eq!(
            (status.frontend.threads, &*status.version),
            (1, env!("CARGO_PKG_VERSION"))
        );
    }
    site.settle();
    most_away
}

#[test]
fn masters_restart_one_at_a_time_and_a_second_run_changes_nothing() {
    let site = Site::start(3, &lab::binary(), SECRET);
    assert_eq!(roll_out(&site, SECRET), 1);
    for output in site.on_all(&site.install(&format!("{SECRET}threads: 1"))) {
        assert_eq!(output.stderr, "");
        assert!(output.success().ends_with("\nnothing to do\n"));
    }
}

#[test]
fn a_release_that_knows_no_turns_is_upgraded_safely_and_can_be_put_back() {
    let release = &releases::binaries()[0];
    let site = Site::start(3, release, SECRET);
    assert!(roll_out(&site, SECRET) < 3);

    // The earlier release must be as it was, whatever this one has stored.
    let (master, config) = (site.backup(), site.config(SECRET));
    master.sh("kubeha-lb drain cp1");
    master.sh(&format!("'{}' install -c {config}", release.display()));
    lab::eventually("the release runs, with the drain", || {
        let status = master.try_status().filter(|it| it.version == "0.1.0");
        status.is_some_and(|it| it.reload.error.is_none() && !it.backends[0].is_usable())
    });
}

#[test]
fn so_are_two_masters_with_no_peer_channel() {
    assert_eq!(roll_out(&Site::start(2, &lab::binary(), ""), ""), 1);
}

#[test]
fn and_they_do_not_hand_the_vip_back_and_forth_when_one_begins_later() {
    let site = Site::start(2, &lab::binary(), "");
    let (first, second) = (site.holder(), site.backup());
    // With no image to make, the second begins within the first one's wait on a busy machine too.
    let install = format!("{} --image example.org/lb:2", site.install(""));
    site.serving(|| {
        let run = first.spawn(&install);
        lab::eventually_within(2 * lab::PATIENCE, "the first hands over", || {
            run.output().contains("holds the VIP\n")
        });
        let output = second.try_sh(&install);
        assert_eq!(
            output.stderr.matches("holds the VIP\n").count(),
            1,
            "{output:#?}"
        );
        output.success();
        assert_eq!(run.wait().code(), Some(0));
    });
}

#[test]
fn so_is_a_change_that_cuts_the_peer_channel() {
    let site = Site::start(3, &lab::binary(), SECRET);
    assert!(roll_out(&site, &format!("{SECRET}peerPort: 8406\n")) < 3);
}

#[test]
fn the_last_daemon_is_not_restarted_unless_the_operator_insists() {
    let site = Site::start(2, &lab::binary(), SECRET);
    let (holder, backup) = (site.holder(), site.backup());
    let (before, install) = (holder.files(), site.install(&format!("{SECRET}threads: 1")));
    backup.host.drop_incoming("tcp sport 6443");
    lab::eventually("the backup reaches no apiserver", || {
        let view = holder.status().peers.remove(0).view;
        view.is_some_and(|it| it.capacity == Capacity::None)
    });
    let refused = site.serving(|| holder.try_sh(&format!("{install} --timeout 2s")));
    assert_fails(&refused, &["nothing was changed", "has a ready backend"]);

    backup.sh("kubeha-lb uninstall; [ -z \"$(ls /var/lib/kubeha-lb/state)\" ]");
    let refused = site.serving(|| holder.try_sh(&format!("{install} --timeout 2s")));
    assert_fails(
        &refused,
        &["nothing was changed", "no other node can take", "--no-wait"],
    );
    assert_eq!(holder.files(), before);
    assert!(holder.status().turns.is_empty());

    holder.sh(&format!("{install} --no-wait"));
    // A second run finds nothing to write, and waits for the pod of the first.
    holder.sh(&install);
    lab::eventually("the new daemon runs", || {
        (holder.try_status()).is_some_and(|status| status.frontend.threads == 1)
    });
}
