//! A single master that kubeadm set up with no endpoint moves to a VIP, and gains a second.
//! Its config chooses the relay. The cluster then serves the tests of later changes.

use kubeha_lb::model::Forwarding;
use lab::VIP;
use serde_json::json;

use super::machine::Machine;
use super::site::{SERVICE_SUBNET, Site};
use super::{local_balancers, maintenance};

const TOKEN: &str = "abcdef.0123456789abcdef";

#[test]
fn a_single_master_moves_to_the_vip_and_a_second_joins_even_after_a_reset() {
    let mut site = Site::new(2);
    let (first, second) = (&site.masters[0], &site.masters[1]);
    start_without_kubeha_lb(&site);

    local_balancers::preflight_misses_loopback_in_the_certificate(&site);
    preflight_learns_the_version_of_a_real_containerd(first);

    // Watches never end by themselves, so a drain takes all of its time.
    let settings = "timeouts: {drain: 1s}";
    let config = site.config("--forwarding relay", settings, "addon/coredns");
    let plan = site.plan(&format!("--existing --config {config}"));
    let steps = plan["steps"].as_array().unwrap();
    site.run_steps(steps);

    let server = format!("server: https://{VIP}:8443\n");
    for (namespace, name) in [
        ("kube-public", "cluster-info"),
        ("kube-system", "kube-proxy"),
    ] {
        let record = site
            .kubectl(&format!("-n {namespace} get configmap {name} -o yaml"))
            .success();
        assert!(record.contains(&server), "{record}");
    }
    for (machine, file) in [
        (first, "admin"),
        (first, "super-admin"),
        (second, "admin"),
        (&site.worker, "kubelet"),
    ] {
        let command = format!("kubectl --kubeconfig /etc/kubernetes/{file}.conf");
        assert!(
            machine
                .sh(&format!("{command} config view"))
                .contains(&server)
        );
        machine.sh(&format!("{command} get node {}", machine.name()));
    }
    let apiserver = second.sh("cat /etc/kubernetes/manifests/kube-apiserver.yaml");
    for flag in [
        "--max-requests-inflight=321",
        "--shutdown-delay-duration=5s",
    ] {
        assert!(apiserver.contains(flag), "{apiserver}");
    }
    let certificate =
        first.sh("openssl x509 -noout -ext subjectAltName -in /etc/kubernetes/pki/apiserver.crt");
    assert!(certificate.contains("DNS:old.example.org"), "{certificate}");

    site.run_step(second, &plan["recovery"][1]);
    assert_eq!(
        second.sh("ls -A /etc/kubernetes/manifests"),
        "kubeha-lb.yaml\n"
    );
    site.run_step(first, &plan["recovery"][2]);
    site.run_steps(&steps[steps.len() - 2..]);
    site.until_kubectl_prints(
        "get nodes -o jsonpath={.items[*].metadata.name}",
        "cp1 cp2 worker1",
    );
    site.settle_with(Forwarding::Relay);

    local_balancers::the_worker_leaves_the_vip_for_a_balancer_of_its_own(&site);
    maintenance::the_documented_upgrade_keeps_the_patches(&site);
    maintenance::masters_are_added_replaced_and_removed(&mut site, &config);
}

#[test]
#[ignore = "builds a cluster for two more cases of a plan"]
fn a_single_master_moves_to_local_balancers_and_is_rebuilt_once_there_are_two() {
    let site = Site::new(2);
    start_without_kubeha_lb(&site);
    let config = site.config_from("--local", "", "addon/coredns");
    let plan = site.plan(&format!("--existing --config {config}"));
    site.run_steps(plan["steps"].as_array().unwrap());
    maintenance::rebuild_the_first_of_two(&site, &config);
    local_balancers::uses_its_own_balancer(&site.worker);
}

/// Under a root with no config for containerd, the drivers seem to differ unless it is version 2.
fn preflight_learns_the_version_of_a_real_containerd(master: &Machine) {
    let report = |socket: &str| {
        master.sh(&format!(
            "cd $(mktemp -d -p /root); mkdir -p run/containerd; ln -s {socket} run/containerd/containerd.sock
             kubeha-lb init --local --node cp1=192.0.2.11 >config.yaml
             kubeha-lb preflight --config config.yaml --root . || true"
        ))
    };
    let doubt = "unless it is containerd 2";
    assert!(report("/dev/null").contains(doubt));
    let report = report("/run/containerd/containerd.sock");
    assert!(!report.contains(doubt), "{report}");
}

fn start_without_kubeha_lb(site: &Site) {
    let (master, api) = (&site.masters[0], "kubeadm.k8s.io/v1beta4");
    let documents = [
        json!({
            "apiVersion": api,
            "kind": "InitConfiguration",
            "bootstrapTokens": [{"token": TOKEN}],
            "localAPIEndpoint": {"advertiseAddress": master.address()},
            "skipPhases": ["addon/coredns"],
            "patches": {"directory": "/etc/patches"},
        }),
        json!({
            "apiVersion": api,
            "kind": "ClusterConfiguration",
            "kubernetesVersion": site.version,
            "networking": {"serviceSubnet": SERVICE_SUBNET},
            "etcd": {"local": {"imageTag": site.etcd_version}},
            "apiServer": {
                "certSANs": ["old.example.org"],
                "extraArgs": [{"name": "max-requests-inflight", "value": "321"}],
            },
        }),
        json!({"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration", "cgroupDriver": "cgroupfs"}),
    ];
    let file = site.share(
        "single.yaml",
        &documents.map(|d| d.to_string()).join("\n---\n"),
    );
    // For kube-proxy's pod, which would otherwise try to pull.
    site.worker
        .sh("ctr -n k8s.io images import $SITE/control-plane.tar");
    let ignored = "--ignore-preflight-errors SystemVerification,NumCPU";
    master.sh(&format!("kubeadm init --config {file} {ignored}"));
    site.worker.sh(&format!(
        "kubeadm join {}:6443 --token {TOKEN} --discovery-token-unsafe-skip-ca-verification \
         --patches $SITE/patches {ignored}",
        master.address()
    ));
}
