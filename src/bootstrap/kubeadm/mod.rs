//! kubeadm's config for each node, in the API that its version reads.

mod api;
mod credentials;
mod documents;
mod existing;
mod legacy;

use std::net::{IpAddr, SocketAddr};
use std::process::Command;

use anyhow::{Context, bail, ensure};

pub use credentials::{CaHash, CertificateKey, Credentials, Token};
pub use documents::EMPTY_MANIFESTS_CHECK;

use crate::config::{
    APISERVER_PORT, Backend, Config, Endpoint, Host, KubernetesVersion, Node, ProxyMode,
};

/// A control-plane node.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Master {
    /// Its name in Kubernetes.
    pub name: String,
    /// Its apiserver's own address.
    pub apiserver: SocketAddr,
    secondary_address: Option<IpAddr>,
}

/// A node with no control plane. kubeadm finds out whatever is left unset.
#[derive(Debug, Clone, Default)]
pub struct Worker {
    pub name: Option<String>,
    pub addresses: Vec<IpAddr>,
}

/// A config that this version of Kubernetes can carry out.
#[derive(Debug)]
pub struct Cluster<'a> {
    pub config: &'a Config,
    pub version: KubernetesVersion,
    /// Empty only where a worker's config is rendered from `nodes: auto`.
    masters: Vec<Master>,
}

impl<'a> Cluster<'a> {
    /// Without a `version`, takes the config's, or else the local kubeadm's.
    pub fn new(config: &'a Config, version: Option<KubernetesVersion>) -> anyhow::Result<Self> {
        let version = match version.or_else(|| config.kubeadm.kubernetes_version.clone()) {
            Some(version) => version,
            None => local_version().context(
                "no Kubernetes version is known; pass --kubernetes-version, \
                 set `kubeadm.kubernetesVersion`, or install kubeadm",
            )?,
        };
        let cluster = Self {
            config,
            version,
            masters: masters(config)?,
        };
        cluster.check_version()?;
        cluster.check_default_service_subnet()?;
        Ok(cluster)
    }

    pub fn masters(&self) -> &[Master] {
        &self.masters
    }

    pub fn first(&self) -> &Master {
        &self.masters[0]
    }

    pub fn master_named(&self, name: &str) -> anyhow::Result<&Master> {
        let mut masters = self.masters.iter();
        let found = masters.find(|master| master.name.eq_ignore_ascii_case(name));
        found.with_context(|| {
            let masters = self.listed();
            format!("no master is named {name}; the config has {masters}")
        })
    }

    pub fn master_among(&self, local: &[IpAddr]) -> anyhow::Result<&Master> {
        let is_here = |master: &&Master| local.contains(&master.apiserver.ip());
        match self.masters.iter().filter(is_here).collect::<Vec<_>>()[..] {
            [only] => Ok(only),
            _ => bail!(
                "this host's addresses don't single out one of {}; pass --node NAME",
                self.listed()
            ),
        }
    }

    /// What clients dial. Where the config has no such address, that is the balancer on `master`.
    pub fn endpoint(&self, master: &Master) -> Endpoint {
        let balancer = SocketAddr::new(master.apiserver.ip(), self.config.port);
        self.config.api_endpoint().unwrap_or(balancer.into())
    }

    /// The backend that is `master`'s apiserver, if the config names one by its address or name.
    pub fn backend_of(&self, master: &Master) -> Option<&Backend> {
        backend_of(self.config, &master.name, master.apiserver.ip())
    }

    /// Whether a further master is set up by `kubeadm alpha phase`, for want of a join that can.
    pub fn joins_by_phases(&self) -> bool {
        self.version.minor == 11 || (self.version.minor == 12 && self.has_stacked_etcd())
    }

    /// Whether a joining master can download the cluster's keys, rather than be given copies.
    pub fn uploads_certificates(&self) -> bool {
        self.since(15)
    }

    pub fn has_stacked_etcd(&self) -> bool {
        self.config.kubeadm.etcd.external.is_none()
    }

    /// Whether the version is 1.`minor` or later.
    pub fn since(&self, minor: u16) -> bool {
        self.version.minor >= minor
    }

    fn is_dual_stack(&self) -> bool {
        let kubeadm = &self.config.kubeadm;
        kubeadm.pod_subnet.0.len() > 1 || kubeadm.service_subnet.0.len() > 1
    }

    fn listed(&self) -> String {
        let listed = |master: &Master| format!("{} ({})", master.name, master.apiserver.ip());
        let masters: Vec<String> = self.masters.iter().map(listed).collect();
        masters.join(", ")
    }

    fn check_version(&self) -> anyhow::Result<()> {
        let kubeadm = &self.config.kubeadm;
        let etcd = kubeadm.etcd.local.as_ref();
        let has_etcd_tag = etcd.is_some_and(|local| local.image_tag.is_some());
        let uses_nftables = kubeadm.proxy_mode == Some(ProxyMode::Nftables);
        for (is_used, setting, minor) in [
            (has_etcd_tag, "`etcd.local.imageTag`", 13),
            (self.is_dual_stack(), "a subnet of each IP family", 17),
            (!kubeadm.skip_phases.is_empty(), "`skipPhases`", 22),
            (
                kubeadm.patches_directory.is_some(),
                "`patchesDirectory`",
                22,
            ),
            (uses_nftables, "`proxyMode: nftables`", 31),
        ] {
            ensure!(
                !is_used || self.since(minor),
                "{setting} needs Kubernetes 1.{minor}, and this is {}; \
                 remove it from the `kubeadm` section, or use a later version",
                self.version
            );
        }
        Ok(())
    }

    /// A written subnet is checked with the config. The default one matters only to kubeadm.
    fn check_default_service_subnet(&self) -> anyhow::Result<()> {
        let mut addresses = self.config.vip_addresses();
        addresses.extend(self.masters.iter().map(|master| master.apiserver.ip()));
        for subnet in self.config.service_subnets() {
            if let Some(ip) = addresses.iter().find(|ip| subnet.contains(*ip)) {
                bail!(
                    "{ip} is inside the service subnet {subnet}; set `kubeadm.serviceSubnet` \
                     to a range that the nodes' network does not use"
                );
            }
        }
        Ok(())
    }
}

/// The nodes, or the backends of a config that has none.
fn masters(config: &Config) -> anyhow::Result<Vec<Master>> {
    let of_node = |node: &Node| {
        let ip = node.address.0;
        let backend = backend_of(config, &node.name, ip);
        let port = backend.map_or(APISERVER_PORT, |backend| backend.address.port);
        Ok(Master {
            name: node_name(&node.name)?,
            apiserver: SocketAddr::new(ip, port),
            secondary_address: node.secondary_address.map(|address| address.0),
        })
    };
    let of_backend = |backend: &Backend| {
        Some(Master {
            name: node_name(&backend.name).ok()?,
            apiserver: backend.address.socket_addr()?,
            secondary_address: None,
        })
    };
    if !config.nodes.is_unset() {
        return config.nodes.iter().map(of_node).collect();
    }
    let masters: Option<Vec<Master>> = config.backends.iter().map(of_backend).collect();
    masters
        .filter(|masters| !masters.is_empty())
        .context("kubeadm needs each master's name and IP address; list them under `nodes`")
}

fn backend_of<'a>(config: &'a Config, name: &str, ip: IpAddr) -> Option<&'a Backend> {
    let backends = || config.backends.iter();
    let by_address = backends().find(|backend| backend.address.host == Host::Ip(ip));
    by_address.or_else(|| backends().find(|backend| backend.name.eq_ignore_ascii_case(name)))
}

/// The kubelet lowers a name's case, and the apiserver then wants an RFC 1123 subdomain.
pub fn node_name(name: &str) -> anyhow::Result<String> {
    let is_label = |label: &str| {
        let inner = |c: char| c.is_ascii_alphanumeric() || c == '-';
        !label.is_empty() && label.chars().all(inner) && label.trim_matches('-') == label
    };
    ensure!(
        name.len() <= 253 && name.split('.').all(is_label),
        "Kubernetes can't name a node {name:?}; use letters, digits, and `-` or `.` between them"
    );
    Ok(name.to_ascii_lowercase())
}

fn local_version() -> anyhow::Result<KubernetesVersion> {
    let command = Command::new("kubeadm")
        .args(["version", "-o", "short"])
        .output();
    let output = command.context("cannot run kubeadm")?;
    ensure!(
        output.status.success(),
        "`kubeadm version` failed: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    let version = String::from_utf8_lossy(&output.stdout);
    version.trim().parse().map_err(anyhow::Error::msg)
}
