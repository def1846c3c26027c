//! Adding masters and workers. Their configs are written on a running master, which has the CA.

use std::path::Path;

use super::transfer::{require_patches, send};
use super::{
    EACH_WORKER, Step, USE_ADMIN_CONF, WAIT_READY, ignored_checks, kubeadm_file, local, quote,
    render,
};
use crate::bootstrap::kubeadm::{Cluster, Master};

const PKI: &str = "/etc/kubernetes/pki";
/// In the environment, other users can't read them from the process list.
const NEW_TOKEN: &str = "KUBEHA_LB_TOKEN=$(kubeadm token create) && export KUBEHA_LB_TOKEN";
const FORGET_SECRETS: &str = "unset KUBEHA_LB_TOKEN KUBEHA_LB_CERTIFICATE_KEY";

pub(super) fn of_masters(cluster: &Cluster, running: &Master, config_path: &Path) -> Vec<Step> {
    let others = cluster.masters().iter().filter(|other| *other != running);
    let init_file = kubeadm_file(&running.name);
    let steps = |master| of_master(cluster, running, &init_file, master, config_path);
    others.flat_map(steps).collect()
}

/// `init_file` is a kubeadm config of the role `init`, on `running`.
pub(super) fn of_master(
    cluster: &Cluster,
    running: &Master,
    init_file: &str,
    master: &Master,
    config_path: &Path,
) -> [Step; 2] {
    [
        prepare(cluster, running, init_file, master),
        join(cluster, running, master, config_path),
    ]
}

pub(super) fn of_workers(cluster: &Cluster, running: &Master, config_path: &Path) -> [Step; 2] {
    let file = kubeadm_file("worker");
    let join = vec![join_command(cluster, &file)];
    let mut commands = Vec::from_iter(require_patches(cluster));
    commands.extend([
        USE_ADMIN_CONF.into(),
        NEW_TOKEN.into(),
        render(cluster, r#"--role worker --node-ip "${WORKER:?}""#, &file),
        FORGET_SECRETS.into(),
    ]);
    commands.extend(send(cluster, &[file], r#""root@${WORKER:?}""#));
    [
        Step::new(
            &running.name,
            "For each worker, set WORKER to its IP address, then write and send its config.",
            commands,
        ),
        match local::is_used(cluster) {
            true => local::join(EACH_WORKER, &join, config_path),
            false => Step::new(EACH_WORKER, "Join. Workers need no kubeha-lb.", join),
        },
    ]
}

fn prepare(cluster: &Cluster, running: &Master, init_file: &str, master: &Master) -> Step {
    let name = &master.name;
    let mut files = vec![kubeadm_file(name)];
    let mut commands = Vec::from_iter(require_patches(cluster));
    if !cluster.joins_by_phases() {
        commands.extend([USE_ADMIN_CONF.into(), NEW_TOKEN.into()]);
    }
    let title = if cluster.uploads_certificates() {
        commands.push(format!(
            "KUBEHA_LB_CERTIFICATE_KEY=$(kubeadm init phase upload-certs --upload-certs \
             --config {init_file} | tail -n 1) && export KUBEHA_LB_CERTIFICATE_KEY"
        ));
        format!("Write {name}'s config and send it. Its certificate key works for two hours.")
    } else {
        files.extend(shared_keys(cluster));
        format!("Write {name}'s config, and send it with the keys that all masters share.")
    };
    commands.push(render(
        cluster,
        &format!("--node {name} --role join"),
        &files[0],
    ));
    if !cluster.joins_by_phases() {
        commands.push(FORGET_SECRETS.into());
    }
    let login = format!("root@{}", master.apiserver.ip());
    commands.extend(send(cluster, &files, &login));
    Step::new(&running.name, title, commands)
}

fn join(cluster: &Cluster, running: &Master, master: &Master, config_path: &Path) -> Step {
    let mut commands = match cluster.joins_by_phases() {
        true => phases(cluster, running, master),
        false => vec![join_command(cluster, &kubeadm_file(&master.name))],
    };
    if local::is_used(cluster) {
        return local::join(&master.name, &commands, config_path);
    }
    commands.push(WAIT_READY.into());
    Step::new(&master.name, "Join the control plane.", commands)
}

fn join_command(cluster: &Cluster, file: &str) -> String {
    format!(
        "kubeadm join --config {file}{}",
        ignored_checks(cluster, true)
    )
}

/// What `kubeadm join` does for a master in later versions.
fn phases(cluster: &Cluster, running: &Master, master: &Master) -> Vec<String> {
    let file = kubeadm_file(&master.name);
    let phase = |name: &str| format!("kubeadm alpha phase {name} --config {file}");
    let mut commands = vec![
        USE_ADMIN_CONF.into(),
        phase("certs all"),
        phase("kubelet config write-to-disk"),
        phase("kubelet write-env-file"),
        phase("kubeconfig kubelet"),
        "systemctl restart kubelet".into(),
    ];
    if cluster.has_stacked_etcd() {
        commands.push(format!(
            "kubectl -n kube-system exec etcd-{} -- etcdctl --ca-file {PKI}/etcd/ca.crt \
             --cert-file {PKI}/etcd/peer.crt --key-file {PKI}/etcd/peer.key --endpoints {} \
             member add {} {}",
            running.name,
            quote(&running.etcd_client_url()),
            master.name,
            quote(&master.etcd_peer_url()),
        ));
        commands.push(phase("etcd local"));
    }
    commands.extend([phase("kubeconfig all"), phase("controlplane all")]);
    commands.extend(
        cluster
            .since(12)
            .then(|| phase("kubelet config annotate-cri")),
    );
    commands.push(phase("mark-master"));
    commands
}

fn shared_keys(cluster: &Cluster) -> Vec<String> {
    let in_pki = |name: &str| format!("{PKI}/{name}");
    let mut files = Vec::from(["ca.crt", "ca.key", "sa.key", "sa.pub"].map(in_pki));
    files.extend(["front-proxy-ca.crt", "front-proxy-ca.key"].map(in_pki));
    match &cluster.config.kubeadm.etcd.external {
        None => files.extend(["etcd/ca.crt", "etcd/ca.key"].map(in_pki)),
        Some(etcd) => {
            let named = [&etcd.ca_file, &etcd.cert_file, &etcd.key_file];
            files.extend(named.into_iter().flatten().cloned());
        }
    }
    files.push("/etc/kubernetes/admin.conf".into());
    files
}
