//! Takes a master out of the balancers, etcd and Kubernetes.

use super::{Step, USE_ADMIN_CONF, local, quote, reset};
use crate::bootstrap::kubeadm::{Cluster, Master, node_name};

const ETCD_PKI: &str = "/etc/kubernetes/pki/etcd";
/// The API lists the static pods of a master that has just joined only at its kubelet's next sync.
const MIRROR_POD_WAIT_SECONDS: u32 = 120;

/// A master that is to leave. The config may no longer know it.
#[derive(Debug)]
pub struct Leaver {
    /// Its name in Kubernetes, which needs no quotes.
    pub(super) name: String,
    pub(super) is_dead: bool,
}

impl Leaver {
    pub fn new(name: &str, is_dead: bool) -> anyhow::Result<Self> {
        let name = node_name(name)?;
        Ok(Self { name, is_dead })
    }
}

pub(super) fn steps(
    cluster: &Cluster,
    leaver: &Leaver,
    helper: &Master,
    staying: &[&Master],
) -> Vec<Step> {
    let name = &leaver.name;
    let mut steps = vec![make_ready(cluster, leaver, helper, staying)];
    if !leaver.is_dead {
        steps.extend(drains(cluster).then(|| drain(cluster, name)));
        // `kubeadm reset` goes on if it can't remove its member, and one of two is no majority.
        if cluster.has_stacked_etcd() && staying.len() == 1 {
            let title = format!("Take {name} out of etcd while it still makes up the majority.");
            let commands = [USE_ADMIN_CONF.into()]
                .into_iter()
                .chain(remove_member(name, helper));
            steps.push(Step::new(&helper.name, title, commands.collect()));
        }
        steps.push(leave(cluster, name));
    }
    steps.push(forget(cluster, name, helper));
    steps
}

/// Whether one `drain` reaches every balancer.
pub(super) fn drains(cluster: &Cluster) -> bool {
    let config = cluster.config;
    let has_secret = config.has_secret();
    has_secret && !config.nodes.is_empty() && !local::is_used(cluster)
}

fn make_ready(cluster: &Cluster, leaver: &Leaver, helper: &Master, staying: &[&Master]) -> Step {
    let name = &leaver.name;
    let mut commands = vec![USE_ADMIN_CONF.into()];
    if cluster.has_stacked_etcd() {
        commands.push(format!(
            "for try in $(seq {MIRROR_POD_WAIT_SECONDS}); do \
             kubectl -n kube-system get pod etcd-{} >/dev/null 2>&1 && break; sleep 1; done",
            helper.name
        ));
        commands.push(format!("{} endpoint health", etcdctl(helper, staying)));
    }
    // This catches a misspelt name. But a cloud, or a person, may have deleted a dead master's Node.
    let find = format!("kubectl get node {name}");
    commands.push(match (leaver.is_dead, cluster.has_stacked_etcd()) {
        (false, _) => find,
        (true, false) => find + " --ignore-not-found",
        (true, true) => format!(
            "{find} || {} member list | grep -F ', {name}, '",
            etcdctl(helper, &[helper])
        ),
    });
    let then = if leaver.is_dead {
        format!("\nSee to it that {name} can't start again: it would still claim its addresses.")
    } else {
        commands.push(format!("kubectl drain {name} --ignore-daemonsets"));
        " Then move its pods away.".into()
    };
    let title = format!("Check that the cluster can do without {name}.{then}");
    Step::new(&helper.name, title, commands)
}

fn drain(cluster: &Cluster, name: &str) -> Step {
    let mut title = "Move the clients of its apiserver to the others.".to_owned();
    let is_named_alike = |master: &Master| {
        let backend = cluster.backend_of(master);
        backend.is_some_and(|backend| backend.name == master.name)
    };
    let backend = if cluster.masters().iter().all(is_named_alike) {
        name
    } else {
        title += "\nFirst set BACKEND to the name that `kubeha-lb status` gives that apiserver.";
        r#""${BACKEND:?}""#
    };
    Step::new(
        name,
        title,
        vec![format!("kubeha-lb drain --wait -- {backend}")],
    )
}

fn leave(cluster: &Cluster, name: &str) -> Step {
    // `uninstall` hands over a VIP. But `kubeadm reset` dials the endpoint, which may be this pod.
    let uninstall = "kubeha-lb uninstall".to_owned();
    let commands = match local::is_used(cluster) {
        true => [reset(cluster), uninstall],
        false => [uninstall, reset(cluster)],
    };
    let title = "Leave. This deletes the node's control plane and its etcd data.";
    Step::new(name, title, commands.into())
}

/// It is safe to repeat, and also covers a `kubeadm reset` that could not remove its etcd member.
fn forget(cluster: &Cluster, name: &str, helper: &Master) -> Step {
    let mut commands = vec![USE_ADMIN_CONF.into()];
    if cluster.has_stacked_etcd() {
        commands.extend(remove_member(name, helper));
    }
    commands.extend([
        format!("kubectl delete node --ignore-not-found {name}"),
        // kubeadm finds etcd's members by these pods, which would linger for a minute.
        format!(
            "kubectl -n kube-system delete pod -l tier=control-plane \
             --field-selector spec.nodeName={name} --force --grace-period=0"
        ),
    ]);
    Step::new(
        &helper.name,
        format!("Have the cluster forget {name}."),
        commands,
    )
}

fn remove_member(name: &str, helper: &Master) -> [String; 3] {
    let etcdctl = etcdctl(helper, &[helper]);
    [
        format!("members=$({etcdctl} member list)"),
        format!(r#"id=$(echo "$members" | awk -F ', ' '$3 == "{name}" {{print $1}}')"#),
        format!(r#"test -z "$id" || {etcdctl} member remove "$id""#),
    ]
}

/// Hosts seldom have etcdctl, and etcd's image does.
fn etcdctl(helper: &Master, members: &[&Master]) -> String {
    let urls: Vec<String> = members.iter().map(|it| it.etcd_client_url()).collect();
    format!(
        "kubectl -n kube-system exec etcd-{} -- etcdctl --cacert {ETCD_PKI}/ca.crt \
         --cert {ETCD_PKI}/peer.crt --key {ETCD_PKI}/peer.key --endpoints {}",
        helper.name,
        quote(&urls.join(","))
    )
}
