//! Points a running cluster's ClusterConfiguration at the VIP, and keeps all else that it says.

use anyhow::{Context, ensure};
use serde_json::{Value as Json, json};

use super::api::Api;
use super::documents::{SHUTDOWN_DELAY, distinct};
use super::{Cluster, Credentials, Master};
use crate::bootstrap::without_empty;
use crate::config::Endpoint;
use crate::yaml;

const HOW_TO_GET_IT: &str = "get it with `kubectl -n kube-system get configmap kubeadm-config \
                             -o jsonpath='{.data.ClusterConfiguration}'`";

impl Cluster<'_> {
    /// `current` is the ClusterConfiguration in the cluster's `kubeadm-config`.
    pub fn render_existing(&self, master: &Master, current: &str) -> anyhow::Result<String> {
        let parsed = yaml::parse_typed(current);
        let mut cluster = parsed.with_context(|| format!("it is not YAML; {HOW_TO_GET_IT}"))?;
        ensure!(
            cluster["kind"] == "ClusterConfiguration",
            "it is not a ClusterConfiguration; {HOW_TO_GET_IT}"
        );
        let mut known = [Api::Beta1, Api::Beta2, Api::Beta3, Api::Beta4].into_iter();
        let api = known.find(|api| cluster["apiVersion"] == api.name());
        let api = api.context("its `apiVersion` is none of kubeadm's v1beta1 to v1beta4")?;
        let (names, args) = (
            &cluster["apiServer"]["certSANs"],
            &cluster["apiServer"]["extraArgs"],
        );
        let args_fit = if api == Api::Beta4 {
            args.is_array()
        } else {
            args.is_object()
        };
        ensure!(
            (cluster["apiServer"].is_object() || cluster["apiServer"].is_null())
                && (names.is_array() || names.is_null())
                && (args_fit || args.is_null()),
            "its `apiServer` section is not as kubeadm writes it; {HOW_TO_GET_IT}"
        );

        // Clients of the former endpoint must keep working until they are moved.
        let former = cluster["controlPlaneEndpoint"].as_str();
        let former = former.and_then(|text| text.parse::<Endpoint>().ok());
        let kept = names.as_array().into_iter().flatten();
        let kept = kept.filter_map(Json::as_str).map(String::from);
        let names = kept.chain(former.map(|endpoint| endpoint.host.to_string()));
        let names = distinct(names.chain(self.certificate_names(master)));
        cluster["apiServer"]["certSANs"] = json!(names);
        cluster["controlPlaneEndpoint"] = json!(self.endpoint(master));
        if let Some(delay) = self.shutdown_delay() {
            add_unless_set(api, &mut cluster["apiServer"]["extraArgs"], delay);
        }

        let init = without_empty(self.init_configuration(api, master, &Credentials::default()));
        Ok([init, cluster]
            .map(|document| yaml::to_string(&document))
            .join("---\n"))
    }
}

fn add_unless_set(api: Api, args: &mut Json, delay: String) {
    if api == Api::Beta4 {
        let mut list = args.as_array().cloned().unwrap_or_default();
        if !list.iter().any(|arg| arg["name"] == SHUTDOWN_DELAY) {
            list.push(json!({"name": SHUTDOWN_DELAY, "value": delay}));
        }
        *args = list.into();
    } else if args[SHUTDOWN_DELAY].is_null() {
        args[SHUTDOWN_DELAY] = delay.into();
    }
}
