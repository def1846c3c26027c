//! Copying files from a running master to a node that will join. `login` is always a shell word.

use super::quote;
use crate::bootstrap::kubeadm::Cluster;

/// Unlike scp, tar makes the directories and keeps the modes.
const UNPACK: &str = "tar -C / -xpf -";

/// Sends `files`, and the patches that the join config names.
pub(super) fn send(cluster: &Cluster, files: &[String], login: &str) -> Vec<String> {
    let mut commands = vec![format!("{} | ssh {login} {UNPACK}", pack(files))];
    // Patches can differ between nodes, so a node's own stay.
    commands.extend(patches(cluster).map(|directory| {
        let remote = quote(&format!("test -e {} || {UNPACK}", quote(directory)));
        format!("{} | ssh {login} {remote}", pack(&[directory]))
    }));
    commands
}

/// Fails if this node lacks them. A pipeline would hide that, and kubeadm notices it only halfway.
pub(super) fn require_patches(cluster: &Cluster) -> Option<String> {
    patches(cluster).map(|directory| format!("ls {}", quote(directory)))
}

/// A relative path has no known place, and loading the config has warned of it.
fn patches<'a>(cluster: &'a Cluster) -> Option<&'a str> {
    let directory = cluster.config.kubeadm.patches_directory.as_deref();
    directory.filter(|directory| directory.starts_with('/'))
}

fn pack(files: &[impl AsRef<str>]) -> String {
    let relative = |file: &str| quote(&format!("./{}", file.trim_start_matches('/')));
    let files: Vec<String> = files.iter().map(|file| relative(file.as_ref())).collect();
    format!("tar -C / -chf - {}", files.join(" "))
}
