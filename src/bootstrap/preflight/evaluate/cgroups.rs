//! Whether the kubelet and the container runtime will agree on a cgroup driver.

use super::kubelet;
use crate::bootstrap::preflight::facts::{HostFiles, KUBELET_CONFIG, Runtime};
use crate::bootstrap::preflight::{Check, Diagnostic, Severity};
use crate::config::CgroupDriver::{self, Cgroupfs, Systemd};
use crate::config::Config;

/// Before this release kubeadm copies Docker's driver, and gives other runtimes cgroupfs.
const SYSTEMD_BY_DEFAULT: u16 = 22;
/// Before this release kubeadm prefers Docker to the containerd beneath it.
const WITHOUT_DOCKERSHIM: u16 = 24;
/// From this release the kubelet takes its driver from containerd 2 and CRI-O.
const ASKS_THE_RUNTIME: u16 = 31;

pub fn mismatch(config: &Config, host: &HostFiles) -> Option<Diagnostic> {
    let since = |minor| host.kubernetes.is_none_or(|version| version >= minor);
    let (runtime, settings) = runtime_in_use(config, host, since(WITHOUT_DOCKERSHIM))?;
    let tells_kubelet = match runtime {
        _ if !since(ASKS_THE_RUNTIME) => Some(false),
        Runtime::Containerd => is_containerd_2(host, settings),
        Runtime::Crio => Some(true),
        Runtime::Docker => Some(false),
    };
    if tells_kubelet == Some(true) || toml_value(settings, "disable_cgroup") == Some("true") {
        return None;
    }
    let running = kubelet::setting(config, host, "cgroup-driver", "cgroupDriver");
    let running = running.and_then(|name| serde_json::from_value(name.into()).ok());
    let kubelet = match running.or(config.kubeadm.cgroup_driver) {
        Some(driver) => driver,
        None if since(SYSTEMD_BY_DEFAULT) => Systemd,
        None if *runtime == Runtime::Docker => return None,
        None => Cgroupfs,
    };
    let (ours, is_systemd) = (name(kubelet), kubelet == Systemd);
    let (program, written, default, change) = match runtime {
        Runtime::Containerd => (
            "containerd",
            toml_value(settings, "SystemdCgroup").map(|value| value == "true"),
            Cgroupfs,
            format!(
                "SystemdCgroup = {is_systemd} in the runc options of /etc/containerd/config.toml"
            ),
        ),
        Runtime::Crio => (
            "CRI-O",
            toml_value(settings, "cgroup_manager").map(|value| value == "systemd"),
            Systemd,
            format!("cgroup_manager = \"{ours}\" in /etc/crio/crio.conf"),
        ),
        Runtime::Docker => (
            "Docker",
            settings
                .split_once("native.cgroupdriver=")
                .map(|(_, rest)| rest.starts_with("systemd")),
            // Docker's default follows the host's cgroup version and its unit's flags.
            kubelet,
            format!("native.cgroupdriver={ours} in the exec-opts of /etc/docker/daemon.json"),
        ),
    };
    let theirs = written.map_or(
        default,
        |is_systemd| if is_systemd { Systemd } else { Cgroupfs },
    );
    let (theirs, differs) = (name(theirs), theirs != kubelet);
    let or_kubelet = match running {
        Some(_) => {
            format!("the kubelet's to {theirs}, in its flags, its patches or {KUBELET_CONFIG}")
        }
        None => format!("`kubeadm.cgroupDriver: {theirs}`"),
    };
    let (severity, doubt) = match tells_kubelet {
        None => (
            Severity::Warning,
            " unless it is containerd 2, which `ctr version` did not tell",
        ),
        // The runtime may have been given a config file in another place.
        _ if settings.is_empty() => (Severity::Warning, ""),
        _ => (Severity::Error, ""),
    };
    differs.then(|| {
        Check::CgroupDriver.diagnostic(
            severity,
            format!("{program} uses the {theirs} cgroup driver and the kubelet {ours}, so pods will not stay up{doubt}"),
            format!("set {change} and restart {program}, or set {or_kubelet}"),
        )
    })
}

/// Only containerd 2 reads a config of version 3 or later, but it reads an older one too.
fn is_containerd_2(host: &HostFiles, settings: &str) -> Option<bool> {
    let format = toml_value(settings, "version").and_then(|it| it.parse::<u16>().ok());
    let by_format = format.filter(|format| *format >= 3).map(|_| true);
    host.containerd.map(|major| major >= 2).or(by_format)
}

fn runtime_in_use<'a>(
    config: &Config,
    host: &'a HostFiles,
    prefers_cri: bool,
) -> Option<&'a (Runtime, String)> {
    let order: &[Runtime] = match config.kubeadm.cri_socket.as_deref() {
        Some(socket) if socket.contains("docker") => &[Runtime::Docker],
        Some(socket) if socket.contains("crio") => &[Runtime::Crio],
        Some(socket) if socket.ends_with("/run/containerd/containerd.sock") => {
            &[Runtime::Containerd]
        }
        Some(_) => &[],
        None if prefers_cri => &[Runtime::Containerd, Runtime::Crio],
        None => &[Runtime::Docker, Runtime::Containerd, Runtime::Crio],
    };
    order
        .iter()
        .find_map(|wanted| host.runtimes.iter().find(|(runtime, _)| runtime == wanted))
}

/// The last value of `key` in any table, which is enough for these few keys.
fn toml_value<'a>(toml: &'a str, key: &str) -> Option<&'a str> {
    toml.lines().rev().find_map(|line| {
        let (name, value) = line.split('#').next()?.split_once('=')?;
        (name.trim() == key).then(|| value.trim().trim_matches(['"', '\'']))
    })
}

fn name(driver: CgroupDriver) -> &'static str {
    match driver {
        Systemd => "systemd",
        Cgroupfs => "cgroupfs",
    }
}
