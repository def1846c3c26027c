//! What an installed node has, and what may keep its pod from starting.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::anyhow;

use super::runtime::Runtime;
use super::staging::sweep_beside;
use crate::bootstrap::Root;
use crate::bootstrap::pod::{ImageName, image_in};
use crate::config;
use crate::stored::{self, StateDirectory};

pub const BINARY: &str = "/usr/local/bin/kubeha-lb";
pub const PACKAGED_BINARY: &str = "/usr/bin/kubeha-lb";
pub const ARCHIVE: &str = "/var/lib/kubeha-lb/image.tar";
pub const MANIFEST: &str = "/etc/kubernetes/manifests/kubeha-lb.yaml";
pub const CRIO_DROP_IN: &str = "/etc/systemd/system/crio.service.d/kubeha-lb.conf";

pub(super) fn pod_state(root: &Root) -> StateDirectory {
    let config = Path::new(config::DEFAULT_PATH);
    StateDirectory::of(&root.join(stored::DEFAULT_DIRECTORY), config)
}

/// Keeps a second `install` or `uninstall` out, until the result is dropped or the process ends.
/// It clears up after one that was killed.
pub(super) fn lock() -> anyhow::Result<UnixDatagram> {
    let name = SocketAddr::from_abstract_name("kubeha-lb/install")?;
    let lock = UnixDatagram::bind_addr(&name).map_err(|error| match error.kind() {
        io::ErrorKind::AddrInUse => anyhow!(
            "another `kubeha-lb install` or `uninstall` is running on this host; let it finish"
        ),
        _ => error.into(),
    })?;
    for path in [
        BINARY,
        ARCHIVE,
        MANIFEST,
        CRIO_DROP_IN,
        config::DEFAULT_PATH,
    ] {
        sweep_beside(Path::new(path));
    }
    Ok(lock)
}

/// hyperkube, k3s and MicroK8s hold a kubelet in a program of another name.
pub(super) fn kubelet_runs() -> bool {
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let mut names = processes.filter_map(|it| fs::read_to_string(it.path().join("comm")).ok());
    let kinds = ["kubelet", "hyperkube", "k3s", "kubelite"];
    names.any(|name| kinds.iter().any(|kind| name.starts_with(kind)))
}

/// Why this host's static pod can't start, whatever the daemon would do. Each names its fix.
pub fn obstacles(cri_socket: Option<&str>) -> Vec<String> {
    let mut found = Vec::new();
    if !Path::new(MANIFEST).exists() {
        return found;
    }
    if !kubelet_runs() {
        found.push(
            "the kubelet is not running, so nothing starts the pod; start it, unless kubeadm has \
             yet to run here"
                .into(),
        );
    }
    if let Some(image) = installed_image(&Root::host()) {
        let runtimes = Runtime::present(cri_socket).into_iter();
        let lacking = runtimes.filter(|runtime| runtime.lacks(&image));
        found.extend(lacking.map(|runtime| {
            format!(
                "{runtime} lacks the image {image}, which can't be pulled; run `kubeha-lb install` \
                 to load it again"
            )
        }));
    }
    found
}

/// Copies such as `kubeha-lb.yaml.bak`, which the kubelet may run in place of the real one.
pub(super) fn stray_manifests(root: &Root) -> Vec<String> {
    let manifest = root.join(MANIFEST);
    let entries = fs::read_dir(manifest.with_file_name(""))
        .into_iter()
        .flatten()
        .flatten();
    let is_stray = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.starts_with("kubeha-lb") && *path != manifest && path.is_file()
    };
    let strays = entries.map(|entry| entry.path()).filter(is_stray);
    let warning = |path| format!("the kubelet also loads {path:?}; move it out of that folder");
    strays.map(warning).collect()
}

/// The image in the installed manifest, if it is one that `install` loaded.
pub(super) fn installed_image(root: &Root) -> Option<ImageName> {
    let manifest = crate::text::read(&root.join(MANIFEST), config::MAX_FILE_BYTES).ok()?;
    image_in(&manifest).filter(ImageName::is_local)
}
