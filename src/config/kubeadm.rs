//! The `kubeadm` section, which only `render-kubeadm`, `plan` and `preflight` read.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Address, Config, Endpoint, Fault, Host, OneOrMany};

/// kubeadm's own default.
const SERVICE_SUBNET_V4: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 96, 0, 0), 12);
/// kubeadm has no default for IPv6, and an apiserver refuses one of the other family.
const SERVICE_SUBNET_V6: Ipv6Net =
    Ipv6Net::new_assert(Ipv6Addr::new(0xfd00, 0x10, 0x96, 0, 0, 0, 0, 0), 112);

/// Command-line flags, named without their dashes.
pub type Flags = BTreeMap<String, String>;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Kubeadm {
    /// The Kubernetes version. Absent: that of the local kubeadm.
    #[schemars(with = "Option<String>")]
    pub kubernetes_version: Option<KubernetesVersion>,
    /// A DNS name for the VIP. Absent: the VIP, or this node's address where there is none.
    #[schemars(with = "Option<String>")]
    pub endpoint: Option<ApiEndpoint>,
    /// The cluster's name in kubeconfigs. Absent: kubernetes.
    pub cluster_name: Option<String>,
    /// The registry for the control plane's images. Absent: kubeadm's default.
    pub image_repository: Option<String>,
    /// The pods' subnet, or one of each IP family. Absent: left to the network add-on.
    #[schemars(with = "OneOrMany<String>")]
    pub pod_subnet: Subnets,
    /// The services' subnet, or one of each IP family. Absent: 10.96.0.0/12, or fd00:10:96::/112.
    #[schemars(with = "OneOrMany<String>")]
    pub service_subnet: Subnets,
    /// The services' DNS domain. Absent: cluster.local.
    pub dns_domain: Option<String>,
    /// Names and addresses for the apiserver's certificate, besides the VIP's and the nodes'.
    #[serde(rename = "certSANs")]
    pub cert_sans: OneOrMany<String>,
    /// How kube-proxy routes services. Absent: kube-proxy's default.
    pub proxy_mode: Option<ProxyMode>,
    /// The kubelet's cgroup driver, which must be the runtime's. Absent: kubeadm's default.
    pub cgroup_driver: Option<CgroupDriver>,
    /// The container runtime's socket. Absent: the one that kubeadm finds.
    pub cri_socket: Option<String>,
    /// Where etcd runs. Absent: stacked, with a member on each node.
    pub etcd: Etcd,
    /// Further flags for each component. They override those that kubeha-lb sets.
    pub extra_args: ExtraArgs,
    /// Checks of kubeadm whose errors count as warnings, such as NumCPU.
    pub ignore_preflight_errors: OneOrMany<String>,
    /// Phases that `kubeadm init` leaves out, such as addon/kube-proxy. Needs Kubernetes 1.22.
    pub skip_phases: OneOrMany<String>,
    /// A directory of kubeadm patches on each node. Needs Kubernetes 1.22.
    pub patches_directory: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ProxyMode {
    Iptables,
    Ipvs,
    Nftables,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum CgroupDriver {
    Systemd,
    Cgroupfs,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Etcd {
    /// Settings for stacked etcd.
    pub local: Option<LocalEtcd>,
    /// An etcd cluster that runs elsewhere, in place of stacked etcd.
    pub external: Option<ExternalEtcd>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct LocalEtcd {
    /// Where etcd keeps its data. Absent: /var/lib/etcd.
    pub data_dir: Option<String>,
    /// The tag of etcd's image. Absent: kubeadm's choice. Needs Kubernetes 1.13.
    pub image_tag: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ExternalEtcd {
    /// The members' client URLs.
    pub endpoints: OneOrMany<String>,
    /// The CA that signed the members' certificates.
    pub ca_file: Option<String>,
    /// The apiserver's client certificate for etcd.
    pub cert_file: Option<String>,
    /// The key of `certFile`.
    pub key_file: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ExtraArgs {
    /// Flags for kube-apiserver.
    pub api_server: Flags,
    /// Flags for kube-controller-manager.
    pub controller_manager: Flags,
    /// Flags for kube-scheduler.
    pub scheduler: Flags,
    /// Flags for stacked etcd.
    pub etcd: Flags,
    /// Flags for the kubelet.
    pub kubelet: Flags,
}

/// A Kubernetes 1.x release.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct KubernetesVersion {
    pub minor: u16,
    /// The patch number, with any suffix such as `-rc.1`.
    patch: String,
}

impl KubernetesVersion {
    pub const OLDEST_MINOR: u16 = 11;
}

impl FromStr for KubernetesVersion {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let numbers = text.trim().trim_start_matches(['v', 'V']);
        let parts = numbers.strip_prefix("1.").and_then(|rest| {
            let (minor, patch) = rest.split_once('.').unwrap_or((rest, "0"));
            let (number, suffix) = patch.split_once(['-', '+']).unwrap_or((patch, ""));
            let allowed = |c: char| c.is_ascii_alphanumeric() || ".-+".contains(c);
            let is_patch = number.parse::<u16>().is_ok() && suffix.chars().all(allowed);
            is_patch.then_some((minor.parse().ok()?, patch.to_owned()))
        });
        match parts {
            Some((minor, patch)) if minor >= Self::OLDEST_MINOR => Ok(Self { minor, patch }),
            Some(_) => Err(format!(
                "Kubernetes {text} is too old; use 1.{} or later",
                Self::OLDEST_MINOR
            )),
            None => Err(format!(
                "`{text}` is not a Kubernetes version; write one such as v1.34.0"
            )),
        }
    }
}

impl fmt::Display for KubernetesVersion {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "v1.{}.{}", self.minor, self.patch)
    }
}

/// The host that clients dial. Without a port it means the config's `port`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct ApiEndpoint {
    pub host: Host,
    pub port: Option<u16>,
}

impl FromStr for ApiEndpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Endpoint { host, port } = text.parse()?;
        let has_port = text.contains(':') && text.parse::<Address>().is_err();
        let port = has_port.then_some(port);
        Ok(Self { host, port })
    }
}

impl fmt::Display for ApiEndpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let host = self.host.clone();
        match self.port {
            Some(port) => Endpoint { host, port }.fmt(formatter),
            None => host.fmt(formatter),
        }
    }
}

macro_rules! converts_to_and_from_text {
    ($($name:ident),*) => {$(
        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.trim().parse()
            }
        }

        impl From<$name> for String {
            fn from(value: $name) -> Self {
                value.to_string()
            }
        }
    )*};
}

converts_to_and_from_text!(KubernetesVersion, ApiEndpoint);

/// At most one subnet of each IP family, written as a list or, as kubeadm does, with a comma.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct Subnets(pub Vec<IpNet>);

impl TryFrom<Vec<String>> for Subnets {
    type Error = String;

    fn try_from(items: Vec<String>) -> Result<Self, String> {
        let mut subnets: Vec<IpNet> = Vec::new();
        for text in items.iter().flat_map(|item| item.split(',')).map(str::trim) {
            let subnet: IpNet = text.parse().map_err(|_| {
                format!("`{text}` is not a subnet; write one such as 10.244.0.0/16")
            })?;
            let same_family = |other: &IpNet| other.addr().is_ipv4() == subnet.addr().is_ipv4();
            if subnets.iter().any(same_family) {
                return Err("two subnets are of one IP family; keep one of each".into());
            }
            subnets.push(subnet.trunc());
        }
        Ok(Self(subnets))
    }
}

impl Config {
    /// The cluster's `controlPlaneEndpoint`. Absent if there is neither a name for it nor a VIP.
    pub fn api_endpoint(&self) -> Option<Endpoint> {
        let (host, port) = match &self.kubeadm.endpoint {
            Some(endpoint) => (endpoint.host.clone(), endpoint.port),
            None => (Host::Ip(self.vip.first()?.ip), None),
        };
        let port = port.unwrap_or(self.port);
        Some(Endpoint { host, port })
    }

    /// `kubeadm.serviceSubnet`, or its default in the nodes' IP family.
    pub fn service_subnets(&self) -> Vec<IpNet> {
        match (&self.kubeadm.service_subnet.0[..], self.nodes.first()) {
            ([], Some(node)) if node.address.0.is_ipv6() => vec![SERVICE_SUBNET_V6.into()],
            ([], _) => vec![SERVICE_SUBNET_V4.into()],
            (written, _) => written.to_vec(),
        }
    }
}

pub(super) fn faults(config: &Config) -> Vec<Fault> {
    let mut faults = Vec::new();
    for check in [subnets, names, etcd, flags] {
        check(config, &mut faults);
    }
    faults
}

fn subnets(config: &Config, faults: &mut Vec<Fault>) {
    let kubeadm = &config.kubeadm;
    for pods in &kubeadm.pod_subnet.0 {
        let overlaps = |other: &IpNet| other.contains(pods) || pods.contains(other);
        if let Some(services) = config.service_subnets().into_iter().find(overlaps) {
            let cause = format!("the pod subnet {pods} overlaps the service subnet {services}");
            let fix = "set `podSubnet` and `serviceSubnet` to separate ranges";
            faults.push(Fault::error("kubeadm.podSubnet", cause, fix));
        }
    }
    for (key, written) in [
        ("podSubnet", &kubeadm.pod_subnet),
        ("serviceSubnet", &kubeadm.service_subnet),
    ] {
        let path = format!("kubeadm.{key}");
        let fix = "choose a range that the nodes' network does not use";
        for subnet in &written.0 {
            let mut nodes = config.nodes.iter();
            if let Some(vip) = config.vip.iter().find(|vip| subnet.contains(&vip.ip)) {
                let cause = format!("the VIP {} is inside `{key}` {subnet}", vip.ip);
                faults.push(Fault::error(&path, cause, fix));
            } else if let Some(node) = nodes.find(|node| subnet.contains(&node.address.0)) {
                let cause = format!("node {} is inside `{key}` {subnet}", node.name);
                faults.push(Fault::error(&path, cause, fix));
            }
        }
    }
    if let (Some(services), Some(node)) = (kubeadm.service_subnet.0.first(), config.nodes.first())
        && services.addr().is_ipv4() != node.address.0.is_ipv4()
    {
        let cause = "an apiserver needs the first service subnet in its own address's IP family";
        let fix = "put a subnet of the nodes' family first";
        faults.push(Fault::error("kubeadm.serviceSubnet", cause, fix));
    }
}

fn names(config: &Config, faults: &mut Vec<Fault>) {
    for (index, name) in config.kubeadm.cert_sans.iter().enumerate() {
        let host = name.strip_prefix("*.").unwrap_or(name);
        if host.parse::<Host>().is_err() || host.contains('_') {
            let cause = format!("`{name}` can't be in a certificate");
            let fix = "write an IP address or a DNS name, with no port";
            let path = format!("kubeadm.certSANs[{index}]");
            faults.push(Fault::error(path, cause, fix));
        }
    }
    let is_node = |ip: IpAddr| config.nodes.iter().any(|node| node.address.0 == ip);
    if let Some(Host::Ip(ip)) = config.kubeadm.endpoint.as_ref().map(|e| &e.host)
        && is_node(*ip)
        && !config.vip.is_empty()
    {
        let cause = "the endpoint is one node's address, so clients would not fail over";
        let fix = "write a DNS name for the VIP, or remove `endpoint`";
        faults.push(Fault::warning("kubeadm.endpoint", cause, fix));
    }
}

fn etcd(config: &Config, faults: &mut Vec<Fault>) {
    const PATH: &str = "kubeadm.etcd.external";
    let kubeadm = &config.kubeadm;
    let Some(external) = &kubeadm.etcd.external else {
        return;
    };
    if kubeadm.etcd.local.is_some() || !kubeadm.extra_args.etcd.is_empty() {
        let cause = "etcd is external, yet stacked etcd has settings";
        let fix = "remove `etcd.local` and `extraArgs.etcd`, or `etcd.external`";
        faults.push(Fault::error(PATH, cause, fix));
    }
    let is_url = |url: &String| url.starts_with("https://") || url.starts_with("http://");
    if external.endpoints.is_empty() || !external.endpoints.iter().all(is_url) {
        let cause = "`endpoints` must list each member's URL";
        let fix = "write them as in https://192.0.2.21:2379";
        faults.push(Fault::error(format!("{PATH}.endpoints"), cause, fix));
    }
    let has_certificate = external.cert_file.is_some();
    if has_certificate != external.key_file.is_some()
        || (has_certificate && external.ca_file.is_none())
    {
        let cause = "`certFile` and `keyFile` go together, and need `caFile`";
        faults.push(Fault::error(PATH, cause, "set all three"));
    }
}

fn flags(config: &Config, faults: &mut Vec<Fault>) {
    let args = &config.kubeadm.extra_args;
    for (component, flags) in [
        ("apiServer", &args.api_server),
        ("controllerManager", &args.controller_manager),
        ("scheduler", &args.scheduler),
        ("etcd", &args.etcd),
        ("kubelet", &args.kubelet),
    ] {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        let is_flag = |name: &str| {
            name.starts_with(|c: char| c.is_ascii_alphabetic()) && name.chars().all(allowed)
        };
        for name in flags.keys().filter(|name| !is_flag(name)) {
            let path = format!("kubeadm.extraArgs.{component}.{name}");
            let fix = "write `name: value`, with no dashes before the name";
            faults.push(Fault::error(path, "this can't be a flag's name", fix));
        }
    }
}
