//! From bare hosts to three masters and a worker, and then the loss of the VIP's holder.

use kubeha_lb::model::Forwarding;
use lab::{VIP, eventually_within};

use super::machine::{Machine, PATIENCE};
use super::site::Site;
use super::{automation, rollout};

#[test]
fn three_masters_outlive_the_holder() {
    let site = Site::new(3);
    // By name, which the pod must resolve with no library beside it.
    let backend = |n| format!("\n  - {{name: cp{n}, address: cp{n}.example.org}}");
    let config = build(
        &site,
        &format!("backends:{}", [1, 2, 3].map(backend).concat()),
        8443,
    );
    rollout::a_reload_keeps_the_pod(&site, &config);
    rollout::every_master_changes_a_setting_that_needs_a_restart(&site, &config);
    the_cluster_outlives_its_holder(&site);
}

#[test]
fn three_masters_outlive_the_holder_with_the_vip_on_port_6443() {
    let site = Site::new(3);
    let config = build(&site, "port: 6443", 6443);
    rollout::every_master_is_given_a_broken_config(&site, &config);
    automation::upgrades_removes_and_installs(&site);
    the_cluster_outlives_its_holder(&site);
}

/// Returns the config's path.
fn build(site: &Site, settings: &str, port: u16) -> String {
    let config = site.config("", settings, "addon");
    let plan = site.plan(&format!("--config {config}"));
    assert_eq!(plan["kubernetesVersion"], site.version);
    site.run_steps(plan["steps"].as_array().unwrap());

    let server = site.kubectl("config view -o jsonpath={.clusters[0].cluster.server}");
    assert_eq!(server.success(), format!("https://{VIP}:{port}"));
    site.until_kubectl_prints(
        "get nodes -o jsonpath={.items[*].status.addresses[0].address}",
        "192.0.2.11 192.0.2.12 192.0.2.13 192.0.2.21",
    );
    let pods = "-n kube-system get pods -l component=kubeha-lb -o jsonpath={.items[*].status.containerStatuses[0]";
    site.until_kubectl_prints(&format!("{pods}.ready}}"), "true true true");
    site.until_kubectl_prints(&format!("{pods}.restartCount}}"), "0 0 0");
    site.settle_with(Forwarding::Direct);
    config
}

fn the_cluster_outlives_its_holder(site: &Site) {
    let first = only_holder(site.masters.iter().collect());
    first.port.cut();
    // Applying is safe to repeat, should an answer be lost while etcd elects a leader.
    let label =
        |value: &str| format!("label --overwrite namespace default written={value} -o name");
    site.until_kubectl_prints(&label("from-outside"), "namespace/default");
    let survivors: Vec<&Machine> = site
        .masters
        .iter()
        .filter(|m| m.name() != first.name())
        .collect();
    for master in &survivors {
        let write = format!(
            "kubectl --kubeconfig /etc/kubernetes/admin.conf {}",
            label(master.name())
        );
        eventually_within(PATIENCE, "a master writes through the VIP", || {
            master.try_sh(&write).succeeded()
        });
    }
    let written = "get namespace default -o jsonpath={.metadata.labels.written}";
    site.until_kubectl_prints(written, survivors[1].name());
    only_holder(survivors);

    first.port.restore();
    let holder = only_holder(site.masters.iter().collect());
    holder.sh("kubeha-lb uninstall --timeout 4m");
    assert!(!holder.holds_vip());
    assert!(!holder.sh("nft list tables").contains("kubeha"));
    assert_eq!(
        holder.sh("cat /proc/[0-9]*/comm 2>/dev/null | grep -c kubeha-lb || true"),
        "0\n"
    );
    site.until_kubectl_prints(&label("after-uninstall"), "namespace/default");
}

#[track_caller]
fn only_holder(mut machines: Vec<&Machine>) -> &Machine {
    let all = machines.clone();
    eventually_within(PATIENCE, "one node holds the VIP", || {
        machines = all
            .iter()
            .copied()
            .filter(|machine| machine.holds_vip())
            .collect();
        machines.len() == 1
    });
    machines[0]
}
