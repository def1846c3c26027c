//! Whether swap will keep the kubelet from starting.

use super::kubelet;
use crate::bootstrap::preflight::facts::HostFiles;
use crate::bootstrap::preflight::{Check, Diagnostic};
use crate::config::Config;

/// How Go's flags spell it.
const FALSE: [&str; 6] = ["false", "False", "FALSE", "f", "F", "0"];
const ALLOW: &str = "set `fail-swap-on: false` in `kubeadm.extraArgs.kubelet`";

pub fn evaluate(config: &Config, host: &HostFiles) -> Option<Diagnostic> {
    let fails = kubelet::setting(config, host, "fail-swap-on", "failSwapOn");
    if fails.is_some_and(|value| FALSE.contains(&&*value)) {
        return None;
    }
    let row = host.swaps.lines().nth(1);
    let Some(device) = row.and_then(|row| row.split_whitespace().next()) else {
        return at_next_boot(host);
    };
    let is_ignored = (config.kubeadm.ignore_preflight_errors.iter())
        .any(|check| ["swap", "all"].contains(&&*check.trim().to_ascii_lowercase()));
    let doubt = if is_ignored {
        "`ignorePreflightErrors` lets only kubeadm pass"
    } else if host.kubelet_patches.is_none() {
        "the patches that might allow it are not here yet"
    } else {
        return Some(Check::Swap.error(
            format!("swap is on ({device}), so the kubelet will refuse to start"),
            format!("run `swapoff -a`, and remove the swap lines from /etc/fstab; or {ALLOW}"),
        ));
    };
    Some(Check::Swap.warning(
        format!("swap is on ({device}), and {doubt}"),
        format!("unless the kubelet is told to allow swap elsewhere, {ALLOW}"),
    ))
}

fn at_next_boot(host: &HostFiles) -> Option<Diagnostic> {
    let at_boot =
        host.fstab.lines().find_map(
            |line| match line.split_whitespace().collect::<Vec<_>>()[..] {
                [device, _, "swap", ref rest @ ..] if !device.starts_with('#') => {
                    let options = rest.first().unwrap_or(&"");
                    options
                        .split(',')
                        .all(|it| it != "noauto")
                        .then_some(device)
                }
                _ => None,
            },
        );
    at_boot.map(|device| {
        Check::Swap.warning(
            format!("/etc/fstab turns swap on again at the next boot ({device}), and the kubelet will then refuse to start"),
            "remove that line, or put # before it",
        )
    })
}
