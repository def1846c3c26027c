//! Checks the `kubeadm` section.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::config::{Config, Fault, Host};

pub(super) fn subnets(config: &Config, faults: &mut Vec<Fault>) {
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
    if let (Some(services), Some(is_ipv6)) =
        (kubeadm.service_subnet.0.first(), config.are_nodes_ipv6())
        && services.addr().is_ipv6() != is_ipv6
    {
        let cause = "an apiserver needs the first service subnet in its own address's IP family";
        let fix = "put a subnet of the nodes' family first";
        faults.push(Fault::error("kubeadm.serviceSubnet", cause, fix));
    }
}

pub(super) fn names(config: &Config, faults: &mut Vec<Fault>) {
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

pub(super) fn etcd(config: &Config, faults: &mut Vec<Fault>) {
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

pub(super) fn flags(config: &Config, faults: &mut Vec<Fault>) {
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

pub(super) fn patches(config: &Config, faults: &mut Vec<Fault>) {
    let directory = config.kubeadm.patches_directory.as_ref();
    if directory.is_some_and(|path| !path.starts_with('/')) {
        let cause = "kubeadm looks for this wherever it is run, and `plan` can't send it to a node";
        let fix = "write an absolute path";
        faults.push(Fault::warning("kubeadm.patchesDirectory", cause, fix));
    }
}

pub(super) fn deprecations(config: &Config, faults: &mut Vec<Fault>) {
    let version = config.kubeadm.kubernetes_version.as_ref();
    faults.extend(version.and_then(|version| config.kubeadm.deprecation_in(version.minor)));
}
