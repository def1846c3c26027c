//! Moves a cluster with a single master onto the VIP. Its old address works throughout.

use std::path::Path;

use anyhow::ensure;

use super::{
    EACH_WORKER, Plan, Step, USE_ADMIN_CONF, WAIT_READY, config_option, forget, install,
    install_on, joins, kubeadm_file, local, quote, render, retry,
};
use crate::bootstrap::kubeadm::{Cluster, Master};

const BACKUP: &str = "/etc/kubernetes.before-kubeha-lb";
const SERVING_PAIR: &str = "/etc/kubernetes/pki/apiserver.crt /etc/kubernetes/pki/apiserver.key";
/// The kubelet rescans its manifests every 20 s.
const RESCAN_SECONDS: u32 = 25;
/// An apiserver looks for a new certificate once a minute.
const CERTIFICATE_WAIT_SECONDS: u32 = 120;

impl Plan {
    /// `running` is the cluster's only master. The config's other nodes then join.
    pub fn for_existing(
        cluster: &Cluster,
        running: &Master,
        config_path: &Path,
    ) -> anyhow::Result<Self> {
        ensure!(
            cluster.since(13),
            "kubeadm {} can't add a master to a running cluster; upgrade to 1.13 or later first",
            cluster.version
        );
        local::check_port(cluster)?;
        let endpoint = cluster.endpoint(running);
        let url = format!("https://{endpoint}");
        let mut steps = vec![
            // First, since `preflight` refuses a certificate that lacks the VIP.
            new_certificate(cluster, running, config_path),
            install(cluster, running, config_path),
        ];
        if local::is_used(cluster) {
            let mut workers = install_on([EACH_WORKER], config_path);
            workers.commands.push(WAIT_READY.into());
            steps.push(workers);
        }
        steps.extend([
            cluster_records(cluster, running, &url),
            own_kubeconfigs(cluster, running, &url),
            Step::new(
                EACH_WORKER,
                "Point the kubelet at the new endpoint. Its pods keep running.",
                repoint_kubelet(&url).into(),
            ),
        ]);
        steps.extend(joins::of_masters(cluster, running, config_path));
        let restore = Step::new(
            &running.name,
            "If step 1 failed, put the old certificate back.",
            vec![format!(
                "cp -p {BACKUP}/pki/apiserver.crt {BACKUP}/pki/apiserver.key /etc/kubernetes/pki/"
            )],
        );
        let mut rejoin = retry(cluster, "a join");
        rejoin.title += &format!("\nNever reset {}: that destroys the cluster.", running.name);
        Ok(Self {
            kubernetes_version: cluster.version.clone(),
            endpoint,
            steps,
            recovery: vec![restore, rejoin, forget(running)],
        })
    }
}

fn new_certificate(cluster: &Cluster, running: &Master, config_path: &Path) -> Step {
    let (name, file) = (&running.name, kubeadm_file(&running.name));
    let current = format!("{BACKUP}/ClusterConfiguration.yaml");
    let mut commands = vec![
        USE_ADMIN_CONF.into(),
        format!("kubectl get node {name}"),
        // A second try must not overwrite the only good copy.
        format!("test -e {BACKUP} || cp -a /etc/kubernetes {BACKUP}"),
        format!(
            "kubectl -n kube-system get configmap kubeadm-config \
             -o jsonpath='{{.data.ClusterConfiguration}}' >{current}"
        ),
        render(
            cluster,
            &format!(
                "--node {name} --existing {current}{}",
                config_option(config_path)
            ),
            &file,
        ),
        format!(
            "test -s {file} && rm -f {SERVING_PAIR} && \
             kubeadm init phase certs apiserver --config {file}"
        ),
    ];
    let ask = if cluster.since(18) {
        let host = cluster.endpoint(running).host.to_string();
        format!(
            "kubectl --tls-server-name {} get --raw /healthz",
            quote(&host)
        )
    } else {
        // An older apiserver may not reread its certificate, and its kubectl can't ask.
        commands.push(format!(
            "(cd /etc/kubernetes && mv manifests/kube-apiserver.yaml . && \
             sleep {RESCAN_SECONDS}; mv kube-apiserver.yaml manifests/)"
        ));
        "kubectl get --raw /healthz".into()
    };
    commands.push(format!(
        "for try in $(seq {CERTIFICATE_WAIT_SECONDS}); do {ask} >/dev/null 2>&1 && break; sleep 1; done"
    ));
    commands.push(ask);
    let title =
        "Give the apiserver a certificate that names the endpoint. The last command prints ok.";
    Step::new(name, title, commands)
}

fn cluster_records(cluster: &Cluster, running: &Master, url: &str) -> Step {
    // In JSON the embedded kubeconfig is one line, where `\n` ends the URL.
    let script = quote(&format!(r#"s#server: https://[^\\"]*#server: {url}#"#));
    let repoint = |namespace: &str, name: &str| {
        format!(
            "kubectl -n {namespace} get configmap {name} -o json | sed {script} | kubectl replace -f -"
        )
    };
    let mut commands = vec![
        USE_ADMIN_CONF.into(),
        WAIT_READY.into(),
        format!("kubectl --server {} get --raw /healthz", quote(url)),
        format!(
            "kubeadm init phase upload-config kubeadm --config {}",
            kubeadm_file(&running.name)
        ),
        repoint("kube-public", "cluster-info"),
    ];
    let skips = |phase: &String| ["addon", "addon/kube-proxy"].contains(&phase.as_str());
    if !cluster.config.kubeadm.skip_phases.iter().any(skips) {
        commands.push(repoint("kube-system", "kube-proxy"));
        commands.push(match cluster.since(15) {
            true => "kubectl -n kube-system rollout restart daemonset kube-proxy".into(),
            false => "kubectl -n kube-system delete pod -l k8s-app=kube-proxy".into(),
        });
    }
    let title = "Try the endpoint, then record it for upgrades, joining nodes and kube-proxy.";
    Step::new(&running.name, title, commands)
}

fn own_kubeconfigs(cluster: &Cluster, running: &Master, url: &str) -> Step {
    // super-admin.conf exists from 1.29, unless it was moved somewhere safer.
    let mut commands = vec![repoint_file(url, "/etc/kubernetes/*admin.conf")];
    // From 1.33 a master's kubelet belongs on its own apiserver.
    if !cluster.since(33) {
        commands.extend(repoint_kubelet(url));
    }
    let title = "Point the kubeconfigs at the new endpoint. Do the same to copies, such as \
                 ~/.kube/config.\nThe scheduler and controller manager stay on their own apiserver.";
    Step::new(&running.name, title, commands)
}

fn repoint_kubelet(url: &str) -> [String; 2] {
    let edit = repoint_file(url, "/etc/kubernetes/kubelet.conf");
    [edit, "systemctl restart kubelet".into()]
}

/// A host name or address has none of the characters that sed treats specially in a replacement.
fn repoint_file(url: &str, files: &str) -> String {
    let script = quote(&format!("s#server: https://.*#server: {url}#"));
    format!("sed -i {script} {files}")
}
