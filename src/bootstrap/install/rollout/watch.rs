//! Waits for a daemon that the kubelet has yet to start.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail};

use super::judge::Goal;
use super::progress::{Progress, Step};
use super::turn::Turn;
use crate::admin::control::Client;
use crate::bootstrap::Root;
use crate::bootstrap::install::node;
use crate::bootstrap::install::running::Process;
use crate::build;
use crate::config::Config;
use crate::stored::{Ending, Exit};

/// How long a new daemon must meet its goal. Its checks of the network take about that long.
const STEADY: Duration = Duration::from_secs(3);

pub struct Watch<'a> {
    socket: &'a Path,
    cri_socket: Option<&'a str>,
    /// The one that must go first.
    pub former: Option<Process>,
    former_exit: Option<Exit>,
    turn: &'a Turn,
}

impl<'a> Watch<'a> {
    pub fn new(config: &'a Config, former: Option<Process>, turn: &'a Turn) -> Self {
        Self {
            socket: &config.admin.socket,
            cri_socket: config.kubeadm.cri_socket.as_deref(),
            former,
            former_exit: node::pod_state(&Root::host()).last_exit(),
            turn,
        }
    }

    /// Returns warnings.
    pub fn until(
        &self,
        goal: &Goal,
        limit: Duration,
        progress: &Progress,
    ) -> anyhow::Result<Vec<String>> {
        let (mut well_since, mut unseen_by) = (None::<(Instant, _)>, None);
        let waited = progress.wait(limit, || {
            self.turn.renew();
            unseen_by = None;
            let process = Process::behind(self.socket);
            let lack = match Client::new(self.socket).status() {
                Ok(_) if process == self.former => "the kubelet has yet to stop the pod".into(),
                Ok(status) => match (goal.lack(&status), goal.missing_peers(&status)) {
                    (Some(lack), _) if goal.takes_config && status.reload.error.is_some() => {
                        bail!("{lack}")
                    }
                    (Some(lack), _) => lack,
                    (None, missing) if missing.is_empty() => {
                        well_since = well_since.filter(|(_, same)| *same == process);
                        let (since, _) = well_since.get_or_insert((Instant::now(), process));
                        return Ok(match since.elapsed() >= STEADY {
                            true => Step::Done(build::name(&status.version, &status.build)),
                            false => Step::Lacks("the daemon has yet to show that it stays".into()),
                        });
                    }
                    (None, missing) => {
                        let lack = format!("the peer channel to {} is down", missing.join(" and "));
                        // If others see it, the cause lies with those that don't.
                        unseen_by = (missing.len() < goal.peers.len()).then(|| lack.clone());
                        lack
                    }
                },
                Err(_) => {
                    self.ensure_no_failed_start(goal)?;
                    "the kubelet has yet to start the pod".into()
                }
            };
            well_since = None;
            Ok(Step::Lacks(lack))
        });
        match (waited, unseen_by) {
            (Ok(build), _) => {
                progress.say(&format!("kubeha-lb {build} is running"));
                Ok(Vec::new())
            }
            (Err(error), _) if progress.is_interrupted() => Err(error),
            (Err(_), Some(warning)) => Ok(vec![warning]),
            (Err(error), None) => {
                let causes = [vec![error.to_string()], node::obstacles(self.cri_socket)];
                Err(anyhow!(causes.concat().join("; ")))
            }
        }
    }

    /// While the old files come back, the pod that failed may fail once more.
    fn ensure_no_failed_start(&self, goal: &Goal) -> anyhow::Result<()> {
        let exit = node::pod_state(&Root::host()).last_exit();
        let exit = exit.filter(|exit| goal.takes_config && Some(exit) != self.former_exit.as_ref());
        match exit.map(|exit| exit.ending) {
            Some(Ending::Refused(cause) | Ending::Panicked(cause)) => {
                bail!("the new daemon ended: {cause}")
            }
            _ => Ok(()),
        }
    }
}
