//! The documents for each role. They are built in the shape of v1beta, from which `legacy`
//! derives the older ones.

use std::net::{IpAddr, Ipv4Addr};

use anyhow::{Context, ensure};
use ipnet::IpNet;
use serde_json::{Value as Json, json};

use super::api::Api;
use super::{Cluster, Credentials, Master, Worker, legacy, node_name};
use crate::bootstrap::without_empty;
use crate::config::{Flags, Host};

/// Through 1.22 a join refuses any file in the manifests folder, and ours is there by then.
pub const EMPTY_MANIFESTS_CHECK: &str = "DirAvailable--etc-kubernetes-manifests";
pub(super) const SHUTDOWN_DELAY: &str = "shutdown-delay-duration";

impl Cluster<'_> {
    /// The config for `kubeadm init`.
    pub fn render_init(&self, master: &Master, secrets: &Credentials) -> anyhow::Result<String> {
        self.check_certificate_key(secrets)?;
        Ok(self.founding(master, std::slice::from_ref(master), secrets))
    }

    /// The config that adds `master` to the control plane.
    pub fn render_join(&self, master: &Master, secrets: &Credentials) -> anyhow::Result<String> {
        self.check_certificate_key(secrets)?;
        if self.joins_by_phases() {
            ensure!(
                !self.config.nodes.is_auto(),
                "on {} a master's config names those before it; list the masters under `nodes`",
                self.version
            );
            let earlier = self.masters.iter().take_while(|other| *other != master);
            let members: Vec<Master> = earlier.chain([master]).cloned().collect();
            ensure!(
                members.len() > 1,
                "on {} masters join in the config's order, and {} is the first; use --role init",
                self.version,
                master.name
            );
            return Ok(self.founding(master, &members, &Credentials::default()));
        }
        let addresses = self.node_addresses(master);
        let mut join = self.join_configuration(Some(&master.name), &addresses, secrets)?;
        join["controlPlane"] = json!({
            "localAPIEndpoint": local_endpoint(master),
            "certificateKey": secrets.certificate_key.as_ref().map(|key| &key.0),
        });
        Ok(stream([legacy::join(self.api(), join)]))
    }

    pub fn render_worker(&self, worker: &Worker, secrets: &Credentials) -> anyhow::Result<String> {
        let name = worker.name.as_deref().map(node_name).transpose()?;
        let join = self.join_configuration(name.as_deref(), &worker.addresses, secrets)?;
        Ok(stream([legacy::join(self.api(), join)]))
    }

    fn api(&self) -> Api {
        Api::of(&self.version)
    }

    fn check_certificate_key(&self, secrets: &Credentials) -> anyhow::Result<()> {
        ensure!(
            secrets.certificate_key.is_none() || self.uploads_certificates(),
            "a certificate key needs Kubernetes 1.15, and this is {}; leave it out, \
             and copy the files that `kubeha-lb plan` lists",
            self.version
        );
        Ok(())
    }

    /// Describes the whole cluster, as `master` sees it once `etcd_members` have started.
    fn founding(&self, master: &Master, etcd_members: &[Master], secrets: &Credentials) -> String {
        let kubeadm = &self.config.kubeadm;
        let init = self.init_configuration(self.api(), master, secrets);
        let cluster = self.cluster_configuration(master, etcd_members);
        let mut documents = legacy::founding(self.api(), init, cluster);
        if self.api() == Api::Alpha2 {
            documents[0]["kubeProxy"] = json!({"config": {"mode": kubeadm.proxy_mode}});
            documents[0]["kubeletConfiguration"] =
                json!({"baseConfig": {"cgroupDriver": kubeadm.cgroup_driver}});
            return stream(documents);
        }
        documents.extend(kubeadm.proxy_mode.map(|mode| {
            json!({
                "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
                "kind": "KubeProxyConfiguration",
                "mode": mode,
            })
        }));
        documents.extend(kubeadm.cgroup_driver.map(|driver| {
            json!({
                "apiVersion": "kubelet.config.k8s.io/v1beta1",
                "kind": "KubeletConfiguration",
                "cgroupDriver": driver,
            })
        }));
        stream(documents)
    }

    pub(super) fn init_configuration(
        &self,
        api: Api,
        master: &Master,
        secrets: &Credentials,
    ) -> Json {
        let kubeadm = &self.config.kubeadm;
        let addresses = self.node_addresses(master);
        json!({
            "apiVersion": api.name(),
            "kind": "InitConfiguration",
            "bootstrapTokens": [{"token": secrets.token.as_ref().map(|token| &token.0)}],
            "certificateKey": secrets.certificate_key.as_ref().map(|key| &key.0),
            "localAPIEndpoint": local_endpoint(master),
            "nodeRegistration": self.registration(api, Some(&master.name), &addresses, None),
            "skipPhases": kubeadm.skip_phases,
            "patches": {"directory": kubeadm.patches_directory},
        })
    }

    fn cluster_configuration(&self, master: &Master, etcd_members: &[Master]) -> Json {
        let (api, kubeadm) = (self.api(), &self.config.kubeadm);
        let (args, volumes) = (&kubeadm.extra_args, &kubeadm.extra_volumes);
        let delay = self.shutdown_delay().map(|delay| (SHUTDOWN_DELAY, delay));
        let needs_gate = self.is_dual_stack() && !self.since(21);
        json!({
            "apiVersion": api.name(),
            "kind": "ClusterConfiguration",
            "kubernetesVersion": self.version,
            "clusterName": kubeadm.cluster_name,
            "imageRepository": kubeadm.image_repository,
            "controlPlaneEndpoint": self.endpoint(master),
            "featureGates": {"IPv6DualStack": needs_gate.then_some(true)},
            "networking": {
                "podSubnet": with_commas(&kubeadm.pod_subnet.0),
                "serviceSubnet": with_commas::<IpNet>(&self.config.service_subnets()),
                "dnsDomain": kubeadm.dns_domain,
            },
            "apiServer": {
                "certSANs": self.certificate_names(master),
                "extraArgs": api.flags(&overridden(delay, &args.api_server)),
                "extraVolumes": api.volumes(&volumes.api_server),
            },
            "controllerManager": {
                "extraArgs": api.flags(&args.controller_manager),
                "extraVolumes": api.volumes(&volumes.controller_manager),
            },
            "scheduler": {
                "extraArgs": api.flags(&args.scheduler),
                "extraVolumes": api.volumes(&volumes.scheduler),
            },
            "etcd": self.etcd(master, etcd_members),
        })
    }

    fn etcd(&self, master: &Master, members: &[Master]) -> Json {
        let kubeadm = &self.config.kubeadm;
        if let Some(external) = &kubeadm.etcd.external {
            return json!({"external": external});
        }
        let mut local = json!(kubeadm.etcd.local.clone().unwrap_or_default());
        let mut ours = Vec::new();
        if self.joins_by_phases() {
            let names = json!([master.name, master.apiserver.ip()]);
            local["serverCertSANs"] = names.clone();
            local["peerCertSANs"] = names;
            ours = legacy::etcd_flags(master, members);
        }
        local["extraArgs"] = self
            .api()
            .flags(&overridden(ours, &kubeadm.extra_args.etcd));
        json!({"local": local})
    }

    fn join_configuration(
        &self,
        name: Option<&str>,
        addresses: &[IpAddr],
        secrets: &Credentials,
    ) -> anyhow::Result<Json> {
        let token = secrets.token.as_ref().context(
            "a join needs a token; pass --token with one that `kubeadm token create` \
             prints on a master",
        )?;
        ensure!(
            !secrets.ca_hashes.is_empty(),
            "a join must pin the cluster's CA; pass --ca-cert with a copy of a master's \
             /etc/kubernetes/pki/ca.crt, or pass --ca-cert-hash"
        );
        let hashes: Vec<&String> = secrets.ca_hashes.iter().map(|hash| &hash.0).collect();
        let ignored = (!self.since(23)).then_some(EMPTY_MANIFESTS_CHECK);
        Ok(json!({
            "apiVersion": self.api().name(),
            "kind": "JoinConfiguration",
            "discovery": {"bootstrapToken": {
                "apiServerEndpoint": (self.config.api_endpoint()).unwrap_or_else(|| self.endpoint(self.first())),
                "token": token.0,
                "caCertHashes": hashes,
            }},
            "nodeRegistration": self.registration(self.api(), name, addresses, ignored),
            "patches": {"directory": self.config.kubeadm.patches_directory},
        }))
    }

    fn registration(
        &self,
        api: Api,
        name: Option<&str>,
        addresses: &[IpAddr],
        also_ignored: Option<&str>,
    ) -> Json {
        let kubeadm = &self.config.kubeadm;
        // Left alone, the kubelet may register the VIP or another interface's address.
        let node_ip = with_commas(addresses).map(|list| ("node-ip", list));
        let ignored = kubeadm.ignore_preflight_errors.iter().map(String::as_str);
        let ignored: Vec<&str> = ignored.chain(also_ignored).collect();
        json!({
            "name": name,
            "criSocket": self.cri_socket(),
            "kubeletExtraArgs": api.flags(&overridden(node_ip, &kubeadm.extra_args.kubelet)),
            // Before v1beta2 only a flag can say this, which `plan` adds.
            "ignorePreflightErrors": (api >= Api::Beta2).then_some(ignored),
        })
    }

    /// From 1.24 kubeadm warns of a bare path; earlier it recognises dockershim's only as one.
    pub fn cri_socket(&self) -> Option<String> {
        let socket = self.config.kubeadm.cri_socket.as_deref()?;
        Some(match socket.strip_prefix("unix://").unwrap_or(socket) {
            path if path.starts_with('/') && self.since(24) => format!("unix://{path}"),
            other => other.to_owned(),
        })
    }

    fn node_addresses(&self, master: &Master) -> Vec<IpAddr> {
        // A kubelet takes two from 1.20, behind a gate that is on by default from 1.21.
        let takes_two = self.since(21) || (self.since(20) && self.is_dual_stack());
        let second = master.secondary_address.filter(|_| takes_two);
        [master.apiserver.ip()].into_iter().chain(second).collect()
    }

    /// Long enough for every balancer to see /readyz fail before the apiserver stops serving.
    pub(super) fn shutdown_delay(&self) -> Option<String> {
        let check = &self.config.health_check;
        let noticed = check.interval.0 * check.fall + check.timeout.0;
        self.since(16)
            .then(|| format!("{}s", noticed.as_secs() + 1))
    }

    pub(super) fn certificate_names(&self, master: &Master) -> Vec<String> {
        let endpoint = match self.endpoint(master).host {
            Host::Name(name) => name.trim_end_matches('.').to_owned(),
            Host::Ip(ip) => ip.to_string(),
        };
        let mut names = vec![endpoint];
        names.extend(self.config.vip.iter().map(|vip| vip.ip.to_string()));
        // kubeadm adds each master's own, and those of `nodes: auto` come and go.
        for master in self.masters.iter().filter(|_| !self.config.nodes.is_auto()) {
            names.extend([master.name.clone(), master.apiserver.ip().to_string()]);
            names.extend(master.secondary_address.map(|ip| ip.to_string()));
        }
        // A worker can then have a balancer of its own at any time, with no new certificates.
        names.push(Ipv4Addr::LOCALHOST.to_string());
        names.extend(self.config.local_balancer().map(|ip| ip.to_string()));
        let extras = self.config.kubeadm.cert_sans.iter();
        names.extend(extras.map(|name| name.trim_matches(['[', ']', '.']).to_owned()));
        distinct(names.iter().map(|name| name.to_ascii_lowercase()))
    }
}

fn local_endpoint(master: &Master) -> Json {
    json!({"advertiseAddress": master.apiserver.ip(), "bindPort": master.apiserver.port()})
}

fn overridden(ours: impl IntoIterator<Item = (&'static str, String)>, theirs: &Flags) -> Flags {
    let ours = ours.into_iter().map(|(name, value)| (name.into(), value));
    ours.chain(theirs.clone()).collect()
}

fn with_commas<T: ToString>(items: &[T]) -> Option<String> {
    let items: Vec<String> = items.iter().map(T::to_string).collect();
    (!items.is_empty()).then(|| items.join(","))
}

pub(super) fn distinct(names: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut seen = std::collections::HashSet::new();
    let names = names.into_iter();
    names.filter(|name| seen.insert(name.clone())).collect()
}

fn stream(documents: impl IntoIterator<Item = Json>) -> String {
    let write = |document| crate::yaml::to_string(&without_empty(document));
    let documents: Vec<String> = documents.into_iter().map(write).collect();
    documents.join("---\n")
}
