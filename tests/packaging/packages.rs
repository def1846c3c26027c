//! The life of a package on a host: install, upgrade and removal.

use lab::Cluster;

use super::file;
use super::files::VERSION;
use super::host::PrivateHost;

const UNIT: &str = "/usr/lib/systemd/system/kubeha-lb.service";

struct Manager {
    /// Also replaces the same version, which runs the hooks of an upgrade.
    install: String,
    verify: &'static str,
    remove: &'static str,
    notices: &'static str,
}

#[test]
fn the_deb_installs_and_never_takes_a_balancer_down() {
    live_through(&Manager {
        install: format!("dpkg --install {}", file(".deb")),
        verify: "dpkg --verify kubeha-lb",
        remove: "dpkg --purge kubeha-lb",
        notices: "/usr/share/doc/kubeha-lb/copyright",
    });
}

#[test]
fn the_rpm_installs_and_never_takes_a_balancer_down() {
    live_through(&Manager {
        install: format!("rpm --upgrade --replacepkgs {}", file(".rpm")),
        verify: "rpm --verify kubeha-lb",
        remove: "rpm --erase kubeha-lb",
        notices: "/usr/share/licenses/kubeha-lb/NOTICES",
    });
}

fn live_through(manager: &Manager) {
    let cluster = Cluster::builder(1).build();
    let node = &cluster.nodes[0];
    let host = PrivateHost::on(&node.host);
    host.sh(&manager.install);
    has_every_file(&host, manager);

    host.sh("systemctl preset kubeha-lb");
    assert_eq!(
        host.try_sh("systemctl is-enabled kubeha-lb").stdout,
        "disabled\n"
    );
    host.sh("systemctl enable kubeha-lb");
    let program = host.sh(&format!("sed -n 's/^ExecStart=\\(.*\\) run$/\\1/p' {UNIT}"));
    assert_eq!(program, "/usr/bin/kubeha-lb\n");
    let inside = format!("#!/bin/sh\nexec {} {} \"$@\"", host.entry(), program.trim());
    node.set_binary(&cluster.lab.scratch().script("packaged", &inside));
    node.start();
    cluster.settle();
    let mut watch = cluster.client().watch(cluster.service).unwrap();

    host.sh(&manager.install);
    assert_eq!(host.sh("systemctl is-enabled kubeha-lb"), "enabled\n");
    let refusal = host.try_sh(manager.remove);
    assert!(!refusal.succeeded());
    assert!(
        refusal.stderr.contains("systemctl disable --now"),
        "{refusal:#?}"
    );
    assert_eq!(host.sh(manager.verify), "");

    // A unit from before the package, whose program has become a link to the package's.
    host.sh(&format!(
        "sed s,/usr/bin/,/usr/local/bin/, {UNIT} >/etc/systemd/system/kubeha-lb.service
         ln -s /usr/bin/kubeha-lb /usr/local/bin/
         systemctl reenable kubeha-lb"
    ));
    assert!(!host.try_sh(manager.remove).succeeded());

    // As on a node with the static pod, which runs from its image.
    host.sh("systemctl disable kubeha-lb
             rm /etc/systemd/system/kubeha-lb.service
             install -D /dev/null /etc/kubernetes/manifests/kubeha-lb.yaml");
    assert!(
        host.sh(&manager.install)
            .contains("/usr/bin/kubeha-lb install")
    );
    assert!(host.sh(manager.remove).contains("keeps running"));
    assert_eq!(
        host.sh("find /run/upper /usr/local/bin -name '*kubeha*' ! -type d"),
        ""
    );
    assert_eq!(host.sh("ls /etc/kubernetes/manifests"), "kubeha-lb.yaml\n");
    assert!(watch.echoes());
}

fn has_every_file(host: &PrivateHost, manager: &Manager) {
    host.sh(&format!("cmp /usr/bin/kubeha-lb {}", file("")));
    host.sh(&format!("cmp {} {}", manager.notices, file(".notices.txt")));
    assert!(host.sh("/usr/bin/kubeha-lb --version").contains(VERSION));
    assert!(
        host.sh("zcat /usr/share/man/man1/kubeha-lb.1.gz")
            .contains(".SS preflight")
    );
    let completion =
        "source /usr/share/bash-completion/completions/kubeha-lb; complete -p kubeha-lb";
    host.sh(&format!("bash -ec '{completion}'"));
    host.sh("grep -q preflight /usr/share/zsh/*/_kubeha-lb
             grep -q preflight /usr/share/fish/vendor_completions.d/kubeha-lb.fish");
    assert_eq!(host.sh(manager.verify), "");
}
