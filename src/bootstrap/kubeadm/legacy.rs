//! Kubernetes 1.11 and 1.12: other names for the same settings, and etcd members set up by hand.

use std::net::SocketAddr;

use serde_json::{Value as Json, json};

use super::Master;
use super::api::Api;

impl Master {
    pub fn etcd_client_url(&self) -> String {
        format!("https://{}", SocketAddr::new(self.apiserver.ip(), 2379))
    }

    pub fn etcd_peer_url(&self) -> String {
        format!("https://{}", SocketAddr::new(self.apiserver.ip(), 2380))
    }
}

/// These versions bind etcd to loopback. `members` are those started so far, and `master`.
pub(super) fn etcd_flags(master: &Master, members: &[Master]) -> Vec<(&'static str, String)> {
    let member = |member: &Master| format!("{}={}", member.name, member.etcd_peer_url());
    let initial: Vec<String> = members.iter().map(member).collect();
    let client_url = master.etcd_client_url();
    let mut flags = vec![
        ("name", master.name.clone()),
        (
            "listen-client-urls",
            format!("https://127.0.0.1:2379,{client_url}"),
        ),
        ("advertise-client-urls", client_url),
        ("listen-peer-urls", master.etcd_peer_url()),
        ("initial-advertise-peer-urls", master.etcd_peer_url()),
        ("initial-cluster", initial.join(",")),
    ];
    if members.len() > 1 {
        flags.push(("initial-cluster-state", "existing".into()));
    }
    flags
}

/// An InitConfiguration and a ClusterConfiguration, as `api` has them.
pub(super) fn founding(api: Api, mut init: Json, mut cluster: Json) -> Vec<Json> {
    if api >= Api::Beta1 {
        return vec![init, cluster];
    }
    cluster["apiServerCertSANs"] = cluster["apiServer"]["certSANs"].take();
    for component in ["apiServer", "controllerManager", "scheduler"] {
        let mut section = cluster[component].take();
        cluster[format!("{component}ExtraArgs")] = section["extraArgs"].take();
        cluster[format!("{component}ExtraVolumes")] = section["extraVolumes"].take();
    }
    if api == Api::Alpha3 {
        init["apiEndpoint"] = init["localAPIEndpoint"].take();
        return vec![init, cluster];
    }
    cluster["kind"] = "MasterConfiguration".into();
    cluster["api"] = init["localAPIEndpoint"].take();
    cluster["api"]["controlPlaneEndpoint"] = cluster["controlPlaneEndpoint"].take();
    for key in ["bootstrapTokens", "nodeRegistration"] {
        cluster[key] = init[key].take();
    }
    vec![cluster]
}

/// A JoinConfiguration, as `api` has it.
pub(super) fn join(api: Api, mut join: Json) -> Json {
    if api >= Api::Beta1 {
        return join;
    }
    let mut discovery = join["discovery"].take()["bootstrapToken"].take();
    join["token"] = discovery["token"].take();
    join["discoveryTokenAPIServers"] = json!([discovery["apiServerEndpoint"]]);
    join["discoveryTokenCACertHashes"] = discovery["caCertHashes"].take();
    if join["controlPlane"].is_object() {
        join["apiEndpoint"] = join["controlPlane"]["localAPIEndpoint"].take();
        join["controlPlane"] = true.into();
    }
    if api == Api::Alpha2 {
        join["kind"] = "NodeConfiguration".into();
    }
    join
}
