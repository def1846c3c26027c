//! `kubeadm.extraVolumes`, with the names that kubeadm gives each field.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ExtraVolumes {
    /// Mounts for kube-apiserver, such as an audit policy and its log.
    pub api_server: Vec<Volume>,
    /// Mounts for kube-controller-manager.
    pub controller_manager: Vec<Volume>,
    /// Mounts for kube-scheduler.
    pub scheduler: Vec<Volume>,
}

impl ExtraVolumes {
    /// Each list with its key.
    pub fn by_component(&self) -> [(&'static str, &[Volume]); 3] {
        [
            ("apiServer", &self.api_server),
            ("controllerManager", &self.controller_manager),
            ("scheduler", &self.scheduler),
        ]
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Volume {
    /// The volume's name in the pod.
    pub name: String,
    /// The file or directory on each master.
    pub host_path: String,
    /// Where the pod sees it. Absent: at `hostPath`.
    pub mount_path: Option<String>,
    /// Keeps the pod from writing to it.
    #[serde(default)]
    pub read_only: bool,
    /// What `hostPath` must be, or what the kubelet makes there. Absent: anything.
    pub path_type: Option<PathType>,
}

impl Volume {
    pub fn mount_path(&self) -> &str {
        self.mount_path.as_deref().unwrap_or(&self.host_path)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PathType {
    File,
    FileOrCreate,
    Directory,
    DirectoryOrCreate,
    Socket,
}
