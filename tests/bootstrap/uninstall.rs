//! `uninstall` beside a real daemon. The test plays the kubelet, and stops it.

use std::thread;

use lab::{Process, VIP, eventually};

use super::install::files;
use super::runtimes::on_own_host;
use super::workspace::{THREE_NODES, Workspace, assert_has};

const MANIFEST: &str = "node/etc/kubernetes/manifests/kubeha-lb.yaml";

fn holder_on_port_6443() -> (Workspace, Process) {
    let workspace = Workspace::with("");
    workspace.write(
        "config.yaml",
        format!("{THREE_NODES}port: 6443\nadmin: {{socket: state/admin.sock}}"),
    );
    workspace.write(MANIFEST, "");
    workspace.host.create_link();
    let daemon = Process::spawn("kubeha-lb", workspace.command(lab::binary()).arg("run"));
    workspace.run("status --wait-vip").success();
    eventually("it holds the VIP", || workspace.host.has_address(VIP));
    assert_has(&workspace.host.nft("list tables"), &["kubeha"]);
    (workspace, daemon)
}

#[test]
fn it_waits_for_the_daemon_and_clears_what_a_kill_left() {
    let (workspace, daemon) = holder_on_port_6443();
    thread::scope(|scope| {
        let uninstall = scope.spawn(|| on_own_host(&workspace, "kubeha-lb uninstall"));
        eventually("the manifest goes", || {
            !workspace.directory().join(MANIFEST).exists()
        });
        lab::holds_for(std::time::Duration::from_millis(500), "it waits", || {
            !uninstall.is_finished()
        });
        daemon.kill();
        assert_has(
            &uninstall.join().unwrap().success(),
            &["removed the nftables table"],
        );
    });
    assert!(!workspace.host.has_address(VIP));
    assert_eq!(workspace.host.nft("list tables"), "");
}

#[test]
fn a_daemon_that_nothing_stops_is_reported_and_left_serving() {
    let (workspace, _daemon) = holder_on_port_6443();
    let output = on_own_host(&workspace, "kubeha-lb uninstall --timeout 300ms");
    assert_eq!(output.code, Some(1));
    assert_has(&output.stderr, &["still runs after 300ms", "kubelet"]);
    assert!(workspace.host.has_address(VIP));
}

#[test]
fn a_vip_that_another_program_holds_stays() {
    let workspace = Workspace::with("");
    workspace.host.create_link();
    workspace.host.add_address(VIP);
    let output = on_own_host(&workspace, "kubeha-lb uninstall");
    assert!(
        output.succeeded() && output.stderr.contains("another program keeps"),
        "{output:#?}"
    );
    assert!(workspace.host.has_address(VIP));
}

#[test]
fn a_copy_on_loopback_stays_and_the_route_of_our_prefix_goes() {
    let workspace = Workspace::of(&THREE_NODES.replace("192.0.2.100", "192.0.2.100/24"));
    workspace.host.ip("address add 192.0.2.100/32 dev lo
         route add 192.0.2.0/24 dev lo proto 112 metric 65112");
    on_own_host(&workspace, "kubeha-lb uninstall").success();
    assert!(workspace.host.has_address(VIP));
    assert_eq!(workspace.host.ip("route show"), "");
}

#[test]
fn the_binary_and_config_stay_unless_purged_and_a_broken_config_is_no_obstacle() {
    let workspace = Workspace::with("");
    workspace.run("install --root node").success();
    workspace.write("config.yaml", "broken");
    let before = files(&workspace);
    assert_eq!(
        workspace.json("uninstall --root node --purge --dry-run")["changed"],
        true
    );
    assert_eq!(files(&workspace), before);

    workspace.run("uninstall --root node").success();
    assert_eq!(
        files(&workspace),
        "etc/kubeha-lb/config.yaml 600\nusr/local/bin/kubeha-lb 755\n"
    );
    assert_eq!(workspace.json("uninstall --root node")["changed"], false);
    workspace.run("uninstall --root node --purge").success();
    assert_eq!(files(&workspace), "");
}
