//! The `kubeadm` section, which only `render-kubeadm`, `plan` and `preflight` read.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Config, Fault};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Kubeadm {
    /// The Kubernetes version. Absent: that of the local kubeadm.
    pub kubernetes_version: Option<String>,
    /// A DNS name for the VIP. Absent: the VIP, or this node's address where there is none.
    pub endpoint: Option<String>,
}

pub(super) fn faults(config: &Config) -> Vec<Fault> {
    let endpoint = config.kubeadm.endpoint.as_deref();
    let error = endpoint.and_then(|text| text.parse::<super::Endpoint>().err());
    let fault = |cause| Fault::error("kubeadm.endpoint", cause, "write a DNS name for the VIP");
    error.map(fault).into_iter().collect()
}
