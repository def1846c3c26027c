//! Replaces the files of a daemon that is serving, sees the result run, and otherwise goes back.

mod judge;
mod progress;
mod turn;
mod watch;

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};

use super::change::Change;
use super::node;
use super::running::{Process, Running};
use super::staging::{DesiredFile, Staged, Undo};
use crate::admin::control::Client;
use crate::bootstrap::Root;
use crate::build;
use crate::config::{self, Config};
use crate::model::Status;
use judge::Goal;
use progress::{Progress, Step};
use turn::Turn;
use watch::Watch;

/// A daemon reads a changed file within two seconds, and checks a new backend at once.
const RELOAD_LIMIT: Duration = Duration::from_secs(20);

pub(super) struct Rollout {
    pub running: Running,
    kind: Kind,
    wanted: Config,
    /// The build that the new pod runs, if that is known.
    build: Option<String>,
    /// The operator edited the config in its place, so no earlier file is left to put back.
    is_in_place: bool,
    limit: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Reload,
    Restart,
    /// The files are in place already, and the kubelet has yet to act on them.
    Pending,
}

impl Rollout {
    /// `None` if the daemon has nothing to take up.
    pub fn of(change: &Change, wanted: &Config, running: Running, limit: Duration) -> Option<Self> {
        let status = &running.status;
        let build = change.is_own_image.then(|| build::own_name().to_owned());
        let is_other_build =
            (build.as_ref()).is_some_and(|it| *it != build::name(&status.version, &status.build));
        let is_behind = !status.reload.needs_restart.is_empty();
        let kind = if change.restarts() {
            Kind::Restart
        } else if is_other_build || (is_behind && !change.reloads()) {
            Kind::Pending
        } else if change.reloads() || status.reload.error.is_some() {
            Kind::Reload
        } else {
            return None;
        };
        Some(Self {
            is_in_place: !change.replaces_config(),
            running,
            kind,
            wanted: wanted.clone(),
            build,
            limit,
        })
    }

    pub fn restarts(&self) -> bool {
        self.kind != Kind::Reload
    }

    /// Returns warnings.
    pub fn replace(self, files: Vec<Staged>) -> anyhow::Result<Vec<String>> {
        let progress = Progress::start()?;
        match self.kind {
            Kind::Reload => self.reload(files, &progress).map(|()| Vec::new()),
            Kind::Restart => self.restart(files, &progress),
            Kind::Pending => {
                Undo::commit(files)?;
                let turn = Turn::new(Vec::new());
                let goal = self.goal(&self.running.status);
                let watch = Watch::new(&self.wanted, self.running.process, &turn);
                let started = watch.until(&goal, self.limit, &progress);
                started.context("the files were in place, but the pod does not run them")
            }
        }
    }

    fn reload(&self, files: Vec<Staged>, progress: &Progress) -> anyhow::Result<()> {
        let (daemon, before) = (self.client(), &self.running.status);
        let goal = Goal::of_reload(before);
        let undo = Undo::commit(files)?;
        let reloaded = progress.wait(RELOAD_LIMIT.min(self.limit), || {
            let status = match daemon.status() {
                Ok(status) => status,
                Err(error) => return Ok(Step::Lacks(error.to_string())),
            };
            let is_new = Process::behind(&self.wanted.admin.socket) != self.running.process;
            let has_read = is_new || status.reload.reloads > before.reload.reloads;
            Ok(match goal.lack(&status) {
                Some(lack) if status.reload.error.is_some() && status.reload != before.reload => {
                    bail!("{lack}")
                }
                Some(lack) => Step::Lacks(lack),
                None if has_read => Step::Done(()),
                None => Step::Lacks("the daemon has yet to read the config".into()),
            })
        });
        let Err(error) = reloaded else {
            progress.say("the daemon runs the new config");
            return Ok(());
        };
        Err(anyhow!("{error:#}; {}", self.put_back(undo)?))
    }

    fn restart(&self, files: Vec<Staged>, progress: &Progress) -> anyhow::Result<Vec<String>> {
        let (daemon, mut warnings) = (self.client(), Vec::new());
        let keeps_channel = self.keeps_channel();
        // A turn ends when its node is seen again, which it would never be.
        let mut clients = vec![self.client(), Client::new(&self.wanted.admin.socket)];
        clients.retain(|_| keeps_channel);
        let mut turn = Turn::new(clients);
        let is_alone =
            self.running.status.peers.is_empty() && !self.running.config.nodes.is_empty();
        let before = if self.running.status.vip.is_none() && self.running.status.peers.is_empty()
            || is_alone
        {
            warnings.push("no other node stands in, so clients failed during the restart".into());
            self.running.status.clone()
        } else {
            let left = (turn.take(
                &daemon,
                self.running.status.peers.len() as u32 + 1,
                self.limit,
                progress,
            ))
            .and_then(|()| turn.leave_vip(&daemon, self.limit, progress));
            left.map_err(|error| anyhow!("nothing was changed: {error:#}"))?
        };
        let mut goal = self.goal(&before);
        if !keeps_channel && !std::mem::take(&mut goal.peers).is_empty() {
            warnings.push("the peer channel stays down until every node has this config".into());
        }

        let old_socket = &self.running.config.admin.socket;
        let watch = Watch::new(&self.wanted, Process::behind(old_socket), &turn);
        let undo = Undo::commit(files)?;
        progress.say("wrote the new files");
        let error = match watch.until(&goal, self.limit, progress) {
            Ok(more) => return Ok([warnings, more].concat()),
            Err(error) => error,
        };
        progress.say(&format!("putting the old files back: {error:#}"));
        // The old daemon will do, if it never stopped. One that runs the new files will not.
        let failed = Process::behind(old_socket).filter(|it| Some(*it) != watch.former);
        let watch = Watch::new(&self.running.config, failed, &turn);
        let restored = self.put_back(undo)?;
        Err(
            match watch.until(&Goal::like(&before), self.limit, progress) {
                Ok(_) => anyhow!("{error:#}; {restored}, and the daemon runs as before"),
                Err(_) if progress.is_interrupted() => anyhow!("{error:#}; {restored}"),
                Err(again) => {
                    anyhow!("{error:#}; {restored}, but {again:#}; see `kubeha-lb status`")
                }
            },
        )
    }

    fn client(&self) -> Client {
        Client::new(&self.running.config.admin.socket)
    }

    fn goal(&self, before: &Status) -> Goal {
        let mut goal = Goal::like(before);
        (goal.build, goal.takes_config) = (self.build.clone(), true);
        goal.peers.retain(|peer| self.wanted.node(peer).is_some());
        goal
    }

    /// Whether the new daemon can talk to peers that still have the old config.
    fn keeps_channel(&self) -> bool {
        let recorded = node::pod_state(&Root::host()).last_good();
        let recorded = recorded.filter(|it| it.config == self.running.config);
        let old = recorded.map_or(self.running.config.clone(), |it| it.self_contained());
        let [old_secrets, new_secrets] =
            [&old, &self.wanted].map(|config| config.read_secrets().unwrap_or_default());
        let accepts =
            |listener: &[_], caller: &[_]| caller.first().is_some_and(|it| listener.contains(it));
        old.peer_port == self.wanted.peer_port
            && accepts(&old_secrets, &new_secrets)
            && accepts(&new_secrets, &old_secrets)
    }

    /// Returns what was done.
    fn put_back(&self, mut undo: Undo) -> anyhow::Result<String> {
        let path = PathBuf::from(config::DEFAULT_PATH);
        let refused = path.with_added_extension("refused");
        let is_edited = config::load(&path).is_ok_and(|it| it.config != self.running.config);
        let mut done = "the old files are back".to_owned();
        if self.is_in_place && is_edited {
            DesiredFile::new(refused.clone(), fs::read(&path)?, 0o600)
                .stage()?
                .commit()?;
            let running = self.running.config.to_yaml().into();
            undo.substitute(DesiredFile::new(path, running, 0o600).stage()?);
            done += &format!(", with your edit in {}", refused.display());
        }
        undo.restore().context("cannot put the old files back")?;
        Ok(done)
    }
}
