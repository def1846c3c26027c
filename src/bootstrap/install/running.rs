//! The daemon that `install` finds on the node.

use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Context;
use rustix::process::{Pid, Signal, kill_process};

use super::node::{self, MANIFEST};
use crate::admin::control::{Client, ClientError};
use crate::bootstrap::Root;
use crate::config::{self, Config, Node, RESTART_ONLY};
use crate::model::Status;
use crate::vip::own_node;

/// A daemon reads a changed file within two seconds.
const NOTICE: Duration = Duration::from_secs(4);
const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// A daemon that is stopping, or is short of CPU, may fail to answer once.
const ATTEMPTS: usize = 3;

pub(super) enum Found {
    Absent,
    /// It holds its ports, and does not answer.
    Frozen(Box<Config>),
    Unreadable(anyhow::Error, Box<Config>),
    Running(Box<Running>),
}

pub(super) struct Running {
    pub status: Status,
    /// What it runs, or ran until an edit just now, as far as that can be known.
    pub config: Config,
    pub process: Option<Process>,
}

/// Tells one run of the daemon from the next. In a pod, every one has process id 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Process(u64, i64, i64);

impl Process {
    /// Each run makes its socket anew.
    pub fn behind(socket: &Path) -> Option<Self> {
        let file = socket.metadata().ok()?;
        Some(Self(file.ino(), file.mtime(), file.mtime_nsec()))
    }
}

/// The process that listens on `socket`, if it is in sight.
pub(super) fn owner_of(socket: &Path) -> Option<Pid> {
    let stream = UnixStream::connect(socket).ok()?;
    Some(rustix::net::sockopt::socket_peercred(stream).ok()?.pid)
}

/// Ends the daemon as the kubelet would. The kubelet then starts it again in the same pod.
pub(super) fn stop(socket: &Path) -> anyhow::Result<()> {
    let process = owner_of(socket).context("cannot find the daemon's process")?;
    kill_process(process, Signal::TERM).context("cannot stop the daemon")
}

impl Running {
    /// Whether only a restart would bring it to `wanted`.
    pub fn needs_restart_for(&self, wanted: &Config) -> bool {
        let place = |config: &Config| {
            let own = config.node(&self.status.node);
            let own = own.map(|node| (node.address, node.interface.clone()));
            (own, config.nodes.is_auto())
        };
        let differences = wanted.differences(&self.config);
        (differences.iter()).any(|path| RESTART_ONLY.contains(&path.as_str()))
            || (!wanted.vip.is_empty() && place(wanted) != place(&self.config))
    }

    /// What `wanted` would mean here. With `nodes: auto`, this daemon's peers are the members.
    pub fn with_members(&self, wanted: &Config, name: Option<&str>) -> anyhow::Result<Config> {
        if !wanted.nodes.is_auto() {
            return Ok(wanted.clone());
        }
        let peers = self.status.peers.iter();
        let peers = peers.map(|peer| Node::new(&peer.name, peer.address));
        Ok(wanted.with_members(peers.chain([own_node(wanted, name)?]).collect()))
    }

    /// Whether the kubelet has yet to act on the manifest.
    pub fn is_older_than_manifest(&self) -> bool {
        let written = |path: &Path| path.metadata().and_then(|file| file.modified()).ok();
        written(&self.config.admin.socket) < written(Path::new(MANIFEST))
    }

    /// Gives the daemon time to read a file that was edited just now. If it reads nothing and has
    /// no complaint, it runs that file, and the record is out of date, as on a full disk.
    fn reconcile(&mut self, installed: &Config) {
        let reload = &self.status.reload;
        let is_content = reload.error.is_none() && reload.needs_restart.is_empty();
        if is_content && *installed == self.config {
            return;
        }
        let (daemon, started) = (Client::new(&self.config.admin.socket), Instant::now());
        while started.elapsed() < NOTICE {
            thread::sleep(POLL_INTERVAL);
            let Ok(later) = daemon.status() else { return };
            if later.reload != *reload {
                self.status.reload = later.reload;
                return;
            }
        }
        if is_content {
            let socket = std::mem::take(&mut self.config.admin.socket);
            self.config = installed.clone();
            self.config.admin.socket = socket;
        }
    }
}

impl Found {
    /// `wanted` is the config to be installed.
    pub fn look(wanted: &Config) -> Self {
        for _ in 1..ATTEMPTS {
            match Self::look_once(wanted) {
                Self::Frozen(_) | Self::Unreadable(..) => thread::sleep(POLL_INTERVAL),
                found => return found,
            }
        }
        Self::look_once(wanted)
    }

    fn look_once(wanted: &Config) -> Self {
        let recorded = node::pod_state(&Root::host()).last_good();
        let recorded = recorded.map(|last_good| last_good.config);
        let installed = config::load(Path::new(config::DEFAULT_PATH)).ok();
        let installed = installed.map(|loaded| loaded.config);
        let mut asked: Vec<&PathBuf> = Vec::new();
        for config in recorded.iter().chain(&installed).chain([wanted]) {
            let socket = &config.admin.socket;
            if asked.contains(&socket) {
                continue;
            }
            asked.push(socket);
            let process = Process::behind(socket);
            let status = match Client::new(socket).status() {
                Ok(status) => status,
                Err(ClientError::NotRunning(_)) => continue,
                Err(ClientError::TimedOut(_) | ClientError::Refused(_)) => {
                    return Self::Frozen(config.clone().into());
                }
                Err(error) => return Self::Unreadable(error.into(), config.clone().into()),
            };
            // A release that names no build records no config, so a record is from before it.
            let config = match status.build.is_empty() {
                true => installed.as_ref().unwrap_or(wanted),
                false => config,
            };
            let mut running = Running {
                status,
                config: config.clone(),
                process,
            };
            running.config.admin.socket.clone_from(socket);
            installed.iter().for_each(|file| running.reconcile(file));
            return Self::Running(Box::new(running));
        }
        Self::Absent
    }

    pub fn config(&self) -> Option<&Config> {
        match self {
            Self::Absent => None,
            Self::Frozen(config) | Self::Unreadable(_, config) => Some(config),
            Self::Running(running) => Some(&running.config),
        }
    }
}
