//! The daemon that `install` finds on the node.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::node;
use crate::admin::control::{Client, ClientError};
use crate::bootstrap::Root;
use crate::config::{self, Config};
use crate::model::Status;

pub(super) enum Found {
    Absent,
    /// It holds its ports, and serves nobody.
    Frozen(Box<Config>),
    Unreadable(anyhow::Error, Box<Config>),
    Running(Box<Running>),
}

pub(super) struct Running {
    pub status: Status,
    /// What it runs, as far as that can be known.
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

impl Found {
    /// `wanted` is the config to be installed.
    pub fn look(wanted: &Config) -> Self {
        let recorded = node::pod_state(&Root::host()).last_good();
        let recorded = recorded.map(|last_good| last_good.config);
        let installed = config::load(Path::new(config::DEFAULT_PATH)).ok();
        let installed = installed.map(|loaded| loaded.config);
        let mut asked: Vec<&PathBuf> = Vec::new();
        for config in [recorded.as_ref(), installed.as_ref(), Some(wanted)]
            .into_iter()
            .flatten()
        {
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
            let is_recorded = !status.build.is_empty();
            let mut config = (installed.as_ref().filter(|_| !is_recorded))
                .unwrap_or(config)
                .clone();
            config.admin.socket.clone_from(socket);
            return Self::Running(Box::new(Running {
                status,
                config,
                process,
            }));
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
