//! What differs where each node has a balancer of its own on loopback, in place of a VIP.

use std::path::Path;

use anyhow::ensure;

use super::{NEEDS, Step, WAIT_READY, config_option};
use crate::bootstrap::kubeadm::Cluster;

pub(super) fn is_used(cluster: &Cluster) -> bool {
    cluster.config.local_balancer().is_some()
}

pub(super) fn check_port(cluster: &Cluster) -> anyhow::Result<()> {
    ensure!(
        !is_used(cluster) || !cluster.config.shares_port_with_backends(),
        "the masters need a balancer on loopback too, and their apiservers have port {}; \
         set `port` to another, such as 8443",
        cluster.config.port
    );
    Ok(())
}

/// kubeadm dials the endpoint before it starts the kubelet, so no static pod could answer yet.
pub(super) fn join(node: &str, commands: &[String], config_path: &Path) -> Step {
    let option = config_option(config_path);
    // The subshell ends its balancer however the join ends, and keeps the join's exit code.
    let with_balancer = format!(
        "(kubeha-lb run{option} & balancer=$!; trap 'kill $balancer; wait' EXIT; trap 'exit 1' INT HUP TERM\n \
         {WAIT_READY}{option} && {})",
        commands.join(" && ")
    );
    Step::new(
        node,
        format!(
            "Check the host and join. {NEEDS}\n\
             A balancer runs in this shell until the kubelet can run the static pod."
        ),
        vec![
            format!("kubeha-lb preflight{option}"),
            with_balancer,
            format!("kubeha-lb install{option}"),
            WAIT_READY.into(),
        ],
    )
}
