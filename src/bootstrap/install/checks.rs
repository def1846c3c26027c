//! What `install` asks before it touches a daemon that is serving, and says where it doesn't wait.

use anyhow::{bail, ensure};
use futures_util::future::join_all;

use super::node;
use super::running::{Found, Running};
use crate::config::Config;
use crate::health::{Prober, Verdict};
use crate::model::Health;

/// A wrong backend or check would be reloaded on every node at once, and leave no backend at all.
pub(super) fn config_serves(
    wanted: &Config,
    unreadable: &[String],
    running: &Running,
) -> anyhow::Result<()> {
    if let Some(problem) = unreadable.first() {
        bail!("{problem}");
    }
    for check in wanted.health_checks() {
        Prober::new(check)?;
    }
    let prober = Prober::new(&wanted.health_check)?;
    let is_served = (running.status.backends.iter()).any(|one| one.health == Health::Ready);
    if !is_served {
        return Ok(());
    }
    let backends = || wanted.backends.iter().filter(|one| one.weight > 0);
    let runtime = crate::runtime::build()?;
    let results = runtime.block_on(join_all(backends().map(|one| prober.probe(&one.address))));
    runtime.shutdown_background();
    let first = backends().zip(&results).next();
    ensure!(
        results
            .iter()
            .any(|result| result.verdict == Verdict::Ready),
        "the running daemon has a ready backend, and this config would leave it none ({}); correct \
         `backends` or `healthCheck`, or pass --no-wait to install it anyway",
        first.map_or("every weight is 0".into(), |(one, result)| format!(
            "{}: {}",
            one.name, result.reason
        ))
    );
    Ok(())
}

/// The warning for an install that returns without having seen the result run.
pub(super) fn unconfirmed(found: &Found, has_pod: bool, restarts: bool) -> Option<String> {
    let text = match found {
        Found::Absent if !has_pod => return None,
        _ if !has_pod => {
            "a daemon that is not the static pod runs here, and the pod can't start beside it; \
             stop it, as with `systemctl disable --now kubeha-lb`"
        }
        Found::Running(_) | Found::Unreadable(..) if !restarts => return None,
        _ if !node::kubelet_runs() => {
            "the kubelet is not running, so the pod starts only once it does"
        }
        Found::Absent | Found::Frozen(_) => {
            "the daemon is not answering; `kubeha-lb status --wait-vip` waits for it, or says why"
        }
        Found::Running(_) | Found::Unreadable(..) => return None,
    };
    Some(text.into())
}
