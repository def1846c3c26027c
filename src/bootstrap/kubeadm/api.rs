//! The versions of kubeadm's config API.

use serde_json::{Value as Json, json};

use crate::config::{Flags, KubernetesVersion, Volume};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Api {
    Alpha2,
    Alpha3,
    Beta1,
    Beta2,
    Beta3,
    Beta4,
}

impl Api {
    /// The newest that this version reads, since older ones draw a warning.
    pub(super) fn of(version: &KubernetesVersion) -> Self {
        match version.minor {
            ..=11 => Self::Alpha2,
            12 => Self::Alpha3,
            13..=14 => Self::Beta1,
            15..=21 => Self::Beta2,
            22..=30 => Self::Beta3,
            31.. => Self::Beta4,
        }
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Alpha2 => "kubeadm.k8s.io/v1alpha2",
            Self::Alpha3 => "kubeadm.k8s.io/v1alpha3",
            Self::Beta1 => "kubeadm.k8s.io/v1beta1",
            Self::Beta2 => "kubeadm.k8s.io/v1beta2",
            Self::Beta3 => "kubeadm.k8s.io/v1beta3",
            Self::Beta4 => "kubeadm.k8s.io/v1beta4",
        }
    }

    pub(super) fn flags(self, flags: &Flags) -> Json {
        let item = |(name, value)| json!({"name": name, "value": value});
        match self {
            Self::Beta4 => flags.iter().map(item).collect(),
            _ => json!(flags),
        }
    }

    pub(super) fn volumes(self, volumes: &[Volume]) -> Json {
        let item = |volume: &Volume| {
            let (access, is_set) = match self >= Self::Beta1 {
                true => ("readOnly", volume.read_only),
                false => ("writable", !volume.read_only),
            };
            json!({
                "name": volume.name,
                "hostPath": volume.host_path,
                "mountPath": volume.mount_path(),
                access: is_set,
                "pathType": volume.path_type,
            })
        };
        volumes.iter().map(item).collect()
    }
}
