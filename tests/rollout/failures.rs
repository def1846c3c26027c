//! What can't work is refused, or else undone.

use super::assert_fails;
use super::site::{Master, SECRET, Site};

/// It passes every check, and stops the daemon as it starts.
const UNWRITABLE_SOCKET: &str = "admin: {socket: /opt/read-only/kubeha-lb/admin.sock}";

#[test]
fn what_cannot_start_or_serve_here_is_refused_before_anything_changes() {
    let site = Site::start(2, &lab::binary(), SECRET);
    let master = site.holder();
    let (before, process) = (master.files(), master.status().pid);
    let bind = || std::net::TcpListener::bind("0.0.0.0:9000").unwrap();
    let _squatter = master.host.run(bind);
    for (settings, cause) in [
        ("interface: eth1", "no interface named `eth1`"),
        ("port: 9000", "port 9000 is already in use"),
        ("port: 9443", "clients dial 192.0.2.100:8443"),
        ("peerPort: 9000", "9000"),
        ("admin: {listen: ':9000'}", "port 9000 is in use"),
        ("admin: {listen: '198.51.100.1:8404'}", "lacks that address"),
        (
            "healthCheck: {caFile: /etc/ca.crt}",
            "/etc/ca.crt does not exist",
        ),
        (
            "backends: [{address: '192.0.2.11:6444'}]",
            "would leave it none",
        ),
    ] {
        let install = site.install(&format!("{SECRET}{settings}"));
        assert_fails(&master.try_sh(&install), &[cause]);
    }
    for edit in ["s/2.100$/2.101/", "/^vip:/d"] {
        let config = site.config(SECRET);
        let install = format!("sed '{edit}' {config} >/run/new; kubeha-lb install -c /run/new");
        assert_fails(&master.try_sh(&install), &["would stop serving it"]);
    }
    master.sh("kill $(</run/kubelet.pid)");
    let install = site.install(&format!("{SECRET}threads: 1"));
    assert_fails(&master.try_sh(&install), &["the kubelet is not running"]);
    assert_eq!((master.files(), master.status().pid), (before, process));

    // A reload needs no kubelet, and is done when `install` returns.
    master.sh(&site.install(&format!("{SECRET}maxConnections: 7")));
    assert_eq!(master.status().frontend.connections_limit, 7);

    master.sh(&format!(
        "kill {process}; rm /run/images; while kubeha-lb status; do :; done"
    ));
    lab::eventually("status names the causes", || {
        let status = master.try_sh("kubeha-lb status").stdout;
        let causes = [
            "asked to stop",
            "kubelet is not running",
            "Docker lacks the image",
        ];
        causes.iter().all(|cause| status.contains(cause))
    });
}

#[test]
fn a_daemon_that_fails_on_every_master_is_put_back_on_each() {
    let site = Site::start(3, &lab::binary(), SECRET);
    let files = || Vec::from_iter(site.masters.iter().map(Master::files));
    let before = files();
    let install = site.install(&format!("{SECRET}{UNWRITABLE_SOCKET}"));
    for output in site.serving(|| site.on_all(&install)) {
        assert_fails(
            &output,
            &["cannot create the control socket", "runs as before"],
        );
    }
    assert_eq!(files(), before);
    site.settle();
}

#[test]
fn an_edit_in_place_is_undone_too_and_kept() {
    let site = Site::start(2, &lab::binary(), SECRET);
    let master = site.backup();
    let edit =
        format!("echo '{UNWRITABLE_SOCKET}' >>/etc/kubeha-lb/config.yaml; kubeha-lb install");
    assert_fails(
        &master.try_sh(&edit),
        &["config.yaml.refused", "runs as before"],
    );
    master.sh("grep read-only /etc/kubeha-lb/config.yaml.refused");
    assert!(
        master
            .sh("kubeha-lb install")
            .ends_with("\nnothing to do\n")
    );
}

#[test]
fn a_daemon_that_its_peers_do_not_see_is_put_back() {
    let site = Site::start(2, &lab::binary(), SECRET);
    let (master, peer) = (site.backup(), site.holder());
    let before = master.files();
    for host in [&master.host, &peer.host] {
        host.drop_incoming("tcp dport 8405 tcp flags syn / syn,ack");
    }
    let install = site.install(&format!("{SECRET}threads: 1"));
    let run = master.spawn(&format!("{install} --timeout 15s"));
    run.wait_for_output("putting the old files back: after 15s, the peer channel to");
    master.host.open_firewall();
    assert_eq!(run.wait().code(), Some(1));
    assert_eq!(master.files(), before);
}

#[test]
fn an_interrupt_puts_the_old_files_back_and_a_lost_terminal_does_not() {
    let site = Site::start(2, &lab::binary(), SECRET);
    let master = site.backup();
    let (before, install) = (master.files(), site.install(&format!("{SECRET}threads: 1")));
    for (signal, code) in [("TERM", 1), ("HUP", 0)] {
        master.sh("touch /run/no-starts");
        let run = master.spawn(&install);
        run.wait_for_output("the kubelet has yet to start the pod");
        assert_fails(&master.try_sh(&install), &["another `kubeha-lb install`"]);
        master.sh(&format!(
            "kill -{signal} $(</run/script.pid); sleep 0.5; rm /run/no-starts"
        ));
        assert_eq!(run.wait().code(), Some(code));
        assert_eq!(master.files() == before, code == 1);
        site.settle();
    }

    // A kill leaves the old config, with its secret, under another name until the next command.
    let run = master.spawn(&site.install(SECRET));
    run.wait_for_output("wrote the new files");
    master.sh("kill -KILL $(</run/script.pid)");
    run.wait();
    master.sh("kubeha-lb uninstall --purge");
    assert_eq!(master.files(), "");
}
