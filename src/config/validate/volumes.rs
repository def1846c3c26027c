//! Checks `kubeadm.extraVolumes`. kubeadm takes any, and the pod then fails to start.

use std::path::{Component, Path};

use super::network::repeats;
use crate::config::{Config, Fault, Volume};

/// kubeadm drops its own volume for one of the same name.
const KUBEADMS_NAMES: [&str; 2] = ["k8s-certs", "kubeconfig"];
/// What kubeadm mounts in every apiserver and controller manager, by name and path.
const KUBEADMS_MOUNTS: [(&str, &str); 2] = [
    ("k8s-certs", "/etc/kubernetes/pki"),
    ("ca-certs", "/etc/ssl/certs"),
];

pub(super) fn mounts(config: &Config, faults: &mut Vec<Fault>) {
    for (component, volumes) in config.kubeadm.extra_volumes.by_component() {
        let path = |index, key| format!("kubeadm.extraVolumes.{component}[{index}].{key}");
        for (index, volume) in volumes.iter().enumerate() {
            faults.extend(name(path(index, "name"), &volume.name));
            faults.extend(place(path(index, "hostPath"), &volume.host_path));
            let mount_path = volume.mount_path.as_ref();
            faults.extend(mount_path.and_then(|it| place(path(index, "mountPath"), it)));
            let key = mount_path.map_or("hostPath", |_| "mountPath");
            faults.extend(clash(path(index, key), volume).filter(|_| component != "scheduler"));
        }
        for index in repeats(volumes.iter().map(|volume| &volume.name)) {
            let cause = format!("two volumes are named {}", volumes[index].name);
            let fix = "give each its own name";
            faults.push(Fault::error(path(index, "name"), cause, fix));
        }
        for index in repeats(volumes.iter().map(|volume| Path::new(volume.mount_path()))) {
            let cause = format!("two volumes are mounted at {}", volumes[index].mount_path());
            let fix = "give each its own `mountPath`";
            faults.push(Fault::error(path(index, "mountPath"), cause, fix));
        }
    }
}

fn name(path: String, name: &str) -> Option<Fault> {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    if !(1..=63).contains(&name.len())
        || !name.chars().all(allowed)
        || name.trim_matches('-') != name
    {
        let fix = "write up to 63 lower-case letters and digits, with `-` between them";
        return Some(Fault::error(path, "this can't be a volume's name", fix));
    }
    KUBEADMS_NAMES.contains(&name).then(|| {
        let cause = format!("this replaces kubeadm's own volume {name}, which the pod needs");
        Fault::warning(path, cause, "choose another name")
    })
}

/// kubeadm keeps both mounts, and the kubelet refuses a pod that has two at one path.
fn clash(path: String, volume: &Volume) -> Option<Fault> {
    let (_, taken) = KUBEADMS_MOUNTS
        .iter()
        .find(|(name, taken)| volume.mount_path() == *taken && volume.name != *name)?;
    let cause = format!("kubeadm mounts {taken} itself, so the pod will not start");
    let fix = "remove this volume, or give it another `mountPath`";
    Some(Fault::warning(path, cause, fix))
}

/// Container runtimes part the fields of a mount with colons.
fn place(path: String, text: &str) -> Option<Fault> {
    let climbs = Path::new(text)
        .components()
        .any(|part| part == Component::ParentDir);
    let forbidden = |c: char| c == ':' || c.is_control();
    (!text.starts_with('/') || climbs || text.contains(forbidden)).then(|| {
        let fix = "write an absolute path, with no `..` and no colon";
        Fault::error(path, "this path can't be mounted", fix)
    })
}

pub(super) fn audit_files(config: &Config, faults: &mut Vec<Fault>) {
    let kubeadm = &config.kubeadm;
    for (flag, is_written, effect) in [
        ("audit-policy-file", false, "the apiserver will not start"),
        ("audit-log-path", true, "the log is lost with its container"),
    ] {
        let value = kubeadm.extra_args.api_server.get(flag);
        // `-` is the standard output.
        let Some(file) = value.map(Path::new).filter(|file| file.is_absolute()) else {
            continue;
        };
        let path = format!("kubeadm.extraArgs.apiServer.{flag}");
        match innermost(&kubeadm.extra_volumes.api_server, file) {
            Some(volume) if is_written && volume.read_only => {
                let cause = format!(
                    "the apiserver can't write this in the volume {}",
                    volume.name
                );
                let fix = "give the log a volume of its own, without `readOnly`";
                faults.push(Fault::error(path, cause, fix));
            }
            Some(_) => {}
            // A patch may mount it.
            None if kubeadm.patches_directory.is_some() => {}
            None if KUBEADMS_MOUNTS.iter().any(|(_, it)| file.starts_with(it)) => {}
            None => {
                let cause = format!("no volume holds this file, so {effect}");
                let fix = "mount it in `kubeadm.extraVolumes.apiServer`";
                faults.push(Fault::warning(path, cause, fix));
            }
        }
    }
}

fn innermost<'a>(volumes: &'a [Volume], file: &Path) -> Option<&'a Volume> {
    let holding = volumes
        .iter()
        .filter(|it| file.starts_with(it.mount_path()));
    holding.max_by_key(|it| it.mount_path().len())
}
