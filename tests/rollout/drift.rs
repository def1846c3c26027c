//! The daemon does not run the files that are on its node.

use super::assert_fails;
use super::site::{SECRET, Site};

const CONFIG: &str = "/etc/kubeha-lb/config.yaml";

#[test]
fn an_edit_in_place_runs_by_the_time_that_install_succeeds() {
    let site = Site::start(1, &lab::binary(), SECRET);
    let master = site.holder();
    let process = master.status().pid;
    master.sh(&format!(
        "echo 'maxConnections: 7' >>{CONFIG}; kubeha-lb install"
    ));
    assert_eq!(master.status().frontend.connections_limit, 7);

    master.sh(&format!("echo 'prot: 1' >>{CONFIG}"));
    lab::eventually("it is refused", || master.status().reload.error.is_some());
    master.sh(&format!("sed -i /prot/d {CONFIG}; kubeha-lb install"));
    let status = master.status();
    assert_eq!((status.reload.error, status.pid), (None, process));

    // The daemon keeps its socket until it restarts, and is not taken for dead meanwhile.
    master.sh(&format!(
        "echo 'admin: {{socket: /run/new/admin.sock}}' >>{CONFIG}; kubeha-lb status"
    ));
}

#[test]
fn a_daemon_that_started_from_an_edit_is_restarted_though_the_manifest_stays() {
    let site = Site::start(1, &lab::binary(), &format!("{SECRET}threads: 2"));
    let master = site.holder();
    let process = master.status().pid;
    master.sh(&format!(
        "sed -i 's/threads: 2/threads: 1/' {CONFIG}; kill {process}"
    ));
    lab::eventually("it runs the edit", || {
        (master.try_status()).is_some_and(|it| it.frontend.threads == 1)
    });
    let output = master.sh(&site.install(&format!("{SECRET}threads: 2")));
    assert!(output.contains("updated the running daemon"), "{output}");
    assert_eq!(master.status().frontend.threads, 2);
}

#[test]
fn what_was_running_is_put_back_and_not_a_file_that_was_refused() {
    let site = Site::start(2, &lab::binary(), &format!("{SECRET}threads: 2"));
    let (master, peer) = (site.backup(), site.holder());
    master.sh(&format!("echo 'prot: 1' >>{CONFIG}"));
    // The new daemon starts, and so takes its config for the last that worked.
    for host in [&master.host, &peer.host] {
        host.drop_incoming("tcp dport 8405 tcp flags syn / syn,ack");
    }
    let run = master.spawn(&site.install(&format!("{SECRET}threads: 1")));
    run.wait_for_output("the peer channel to");
    master.sh("kill $(</run/script.pid)");
    assert_eq!(run.wait().code(), Some(1));
    lab::eventually("the old settings run", || {
        (master.try_status()).is_some_and(|it| it.frontend.threads == 2)
    });
    master.sh(&format!("grep prot {CONFIG}.refused"));
}

#[test]
fn a_record_that_could_not_be_saved_does_not_replace_the_config() {
    let site = Site::start(1, &lab::binary(), SECRET);
    let master = site.holder();
    master.sh(
        "cd /var/lib/kubeha-lb; until [ -e state/*/last-good.json ]; do sleep 0.1; done
         mount --bind -o ro state state",
    );
    let install = site.install(&format!("{SECRET}maxConnections: 7"));
    master.sh(&install);
    let before = master.files();
    // Only the manifest changes, and the kubelet starts nothing.
    master.sh("touch /run/no-starts");
    let output = master.try_sh(&format!("{install} --node cp1 --timeout 1s"));
    assert_fails(&output, &["the old files are back"]);
    assert_eq!(master.files(), before);
}
