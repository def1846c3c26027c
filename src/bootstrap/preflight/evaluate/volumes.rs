//! Whether this master has what `kubeadm.extraVolumes` mounts.

use std::os::unix::fs::FileTypeExt;

use crate::bootstrap::preflight::facts::HostFiles;
use crate::bootstrap::preflight::{Check, Diagnostic, Severity};
use crate::config::{Config, PathType, Volume};

pub fn evaluate(config: &Config, host: &HostFiles) -> Vec<Diagnostic> {
    let lists = config.kubeadm.extra_volumes.by_component();
    let volumes = lists.iter().flat_map(|(_, list)| *list);
    volumes.filter_map(|it| volume(it, host)).collect()
}

fn volume(volume: &Volume, host: &HostFiles) -> Option<Diagnostic> {
    use PathType::*;
    let Volume {
        name, host_path, ..
    } = volume;
    let (severity, state) = match (host.volumes.get(host_path), volume.path_type) {
        (None, Some(FileOrCreate | DirectoryOrCreate)) => return None,
        (None, None) => (
            Severity::Warning,
            "is missing, so the pod will get an empty directory",
        ),
        (None, Some(_)) => (Severity::Error, "is missing, so the pod will not start"),
        (Some(_), None) => return None,
        (Some(found), Some(File | FileOrCreate)) if found.is_file() => return None,
        (Some(found), Some(Directory | DirectoryOrCreate)) if found.is_dir() => return None,
        (Some(found), Some(Socket)) if found.is_socket() => return None,
        (Some(_), Some(_)) => (
            Severity::Error,
            "is not of its `pathType`, so the pod will not start",
        ),
    };
    Some(Check::Volumes.diagnostic(
        severity,
        format!("{host_path}, of the volume {name}, {state}"),
        "put it on every master, or correct `kubeadm.extraVolumes`",
    ))
}
