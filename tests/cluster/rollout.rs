//! `install` on a running cluster, on all masters at once, while kubectl asks through the VIP.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use kubeha_lb::model::{Forwarding, Status};
use lab::{Output, eventually_within};

use super::machine::{Machine, PATIENCE};
use super::site::Site;

/// kubectl is slow on a busy machine, but the kubelet takes far longer to replace a pod.
const LONGEST_GAP: Duration = Duration::from_secs(4);

pub fn a_reload_keeps_the_pod(site: &Site, config: &str) {
    let master = &site.masters[2];
    let before = containers(master);
    let again = master.sh(&format!("kubeha-lb install -c {config}"));
    assert!(again.ends_with("in containerd\nnothing to do\n"), "{again}");
    assert_eq!(pinned_images(master), "1\n");

    master.sh(&install(config, "retries: 5"));
    assert_eq!(master.status().reload.reloads, 1);
    assert_eq!(containers(master), before);
}

pub fn every_master_changes_a_setting_that_needs_a_restart(site: &Site, config: &str) {
    let script = install(config, "threads: 1");
    for output in while_the_api_answers(site, || on_all(site, &script)) {
        eprintln!("{}", output.stderr);
        output.success();
    }
    for master in &site.masters {
        assert_eq!(master.status().frontend.threads, 1);
    }
    site.settle_with(Forwarding::Direct);
}

pub fn every_master_is_given_a_broken_config(site: &Site, config: &str) {
    let files = |master: &Machine| {
        master.sh("cat /etc/kubeha-lb/config.yaml /etc/kubernetes/manifests/kubeha-lb.yaml")
    };
    let before = Vec::from_iter(site.masters.iter().map(files));
    for master in &site.masters {
        master.sh("mkdir /opt/lb; mount -t tmpfs -o ro tmpfs /opt/lb");
    }
    while_the_api_answers(site, || {
        for (setting, cause) in [
            ("prot: 1", "unknown key"),
            ("interface: eth1", "no interface named `eth1`"),
            ("backends: [{address: cp1:6444}]", "would leave it none"),
            // Only the daemon finds this out, in its new pod.
            ("admin: {socket: /opt/lb/admin.sock}", "runs as before"),
        ] {
            for output in on_all(site, &install(config, setting)) {
                eprintln!("{}", output.stderr);
                assert!(
                    output.code == Some(1) && output.stderr.contains(cause),
                    "{output:#?}"
                );
            }
        }
        a_pod_starts_although_its_file_was_ruined_behind_installs_back(site, config);
    });
    assert_eq!(Vec::from_iter(site.masters.iter().map(files)), before);
    site.settle_with(Forwarding::Direct);
}

fn a_pod_starts_although_its_file_was_ruined_behind_installs_back(site: &Site, config: &str) {
    let master = site.masters.iter().find(|it| !it.holds_vip()).unwrap();
    master.sh("echo 'prot: 1' >>/etc/kubeha-lb/config.yaml
         kill -KILL $(grep -lx kubeha-lb /proc/[0-9]*/comm | cut -d/ -f3)");
    eventually_within(PATIENCE, "it starts from the last good config", || {
        let status = master.try_sh("kubeha-lb status --output json").stdout;
        let alarms = serde_json::from_str::<Status>(&status).unwrap().alarms;
        (alarms.iter()).any(|it| it.message.contains("last config that worked"))
    });
    master.sh(&format!("kubeha-lb install -c {config}"));
}

fn install(config: &str, setting: &str) -> String {
    format!(
        "(cat {config}; echo '{setting}') >/root/config.yaml; kubeha-lb install -c /root/config.yaml"
    )
}

fn containers(master: &Machine) -> String {
    master.sh("ls -d /var/log/pods/*kubeha-lb*/*/*")
}

fn pinned_images(master: &Machine) -> String {
    master.sh("ctr -n k8s.io images list name~=kubeha-lb | grep -c io.cri-containerd.pinned=pinned")
}

fn on_all(site: &Site, script: &str) -> Vec<Output> {
    thread::scope(|scope| {
        let start = |master| scope.spawn(move || Machine::try_sh(master, script));
        let runs = Vec::from_iter(site.masters.iter().map(start));
        runs.into_iter().map(|run| run.join().unwrap()).collect()
    })
}

pub fn while_the_api_answers<T>(site: &Site, work: impl FnOnce() -> T) -> T {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let mut request = site.client_shell("kubectl --request-timeout=2s get --raw /livez/ping");
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        let client = scope.spawn(|| {
            let (mut answered, mut gap, mut counts) = (Instant::now(), Duration::ZERO, [0, 0]);
            while !is_done.load(Ordering::Relaxed) {
                let is_answered = lab::run(&mut request).succeeded();
                gap = gap.max(answered.elapsed());
                answered = if is_answered {
                    Instant::now()
                } else {
                    answered
                };
                counts[usize::from(is_answered)] += 1;
                thread::sleep(Duration::from_millis(100));
            }
            (gap, counts)
        });
        let stop = Stop(&is_done);
        let result = work();
        drop(stop);
        let (gap, [failed, answered]) = client.join().unwrap();
        eprintln!("kubectl: {answered} answered, {failed} failed, longest gap {gap:.2?}");
        assert!(gap < LONGEST_GAP, "the API did not answer for {gap:?}");
        result
    })
}
