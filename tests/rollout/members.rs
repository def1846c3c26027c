//! `install` and `uninstall` with `nodes: auto`, where only the daemon knows the other nodes.

use lab::eventually;

use super::site::{Master, SECRET, Site};
use super::turns::roll_out;

#[track_caller]
fn has_backends(master: &Master, names: &[&str]) {
    eventually(&format!("the backends are {names:?}"), || {
        let backends = master.status().backends.into_iter();
        backends.map(|it| it.name).eq(names.iter().copied())
    });
}

#[test]
fn members_take_turns_and_the_last_has_nobody_to_wait_for() {
    let site = Site::start_with_auto(2, SECRET);
    assert_eq!(roll_out(&site, SECRET), 1);
    let [cp1, cp2] = &site.masters[..] else {
        unreachable!()
    };

    let foreseen = cp2.sh("kubeha-lb uninstall --dry-run");
    assert!(
        foreseen.contains("would remove cp2 from the members"),
        "{foreseen}"
    );
    has_backends(cp1, &["cp1", "cp2"]);
    let done = cp2.sh("kubeha-lb uninstall");
    assert!(done.contains("removed cp2 from the members"), "{done}");
    has_backends(cp1, &["cp1"]);

    let output = cp1.try_sh(&site.install(&format!("{SECRET}threads: 2")));
    assert!(
        output.succeeded() && output.stderr.contains("no other node stands in"),
        "{output:#?}"
    );
}

#[test]
fn an_uninstall_needs_no_daemon_of_its_own_and_says_if_it_reaches_no_member() {
    let site = Site::start_with_auto(3, SECRET);
    let [cp1, cp2, cp3] = &site.masters[..] else {
        unreachable!()
    };
    cp1.host.nft(
        "add table inet firewall
         add chain inet firewall input { type filter hook input priority 0; }
         add rule inet firewall input tcp dport 8405 tcp flags syn reject with tcp reset",
    );

    // As after `kubeadm reset`. It can reach only cp2, which tells cp1.
    cp3.sh("rm /etc/kubernetes/manifests/kubeha-lb.yaml");
    eventually("the daemon ends", || cp3.try_status().is_none());
    cp3.sh("kubeha-lb uninstall");
    has_backends(cp1, &["cp1", "cp2"]);

    let output = cp2.try_sh("kubeha-lb uninstall");
    assert!(
        output.succeeded() && output.stderr.contains("`kubeha-lb forget cp2`"),
        "{output:#?}"
    );
    has_backends(cp1, &["cp1", "cp2"]);
    cp1.sh("kubeha-lb forget cp2");
    has_backends(cp1, &["cp1"]);
}
