//! From bare hosts to a cluster: kubeadm configs, the static pod and host checks.

pub mod install;
pub mod kubeadm;
pub mod members;
pub mod plan;
pub mod pod;
pub mod preflight;

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde_json::Value as Json;

use crate::config::{self, Config};
use crate::crypto::sha256_hex;

/// A config that is bound for another place, so its relative paths are still as written.
pub struct ConfigFile {
    pub bytes: Vec<u8>,
    pub config: Config,
}

impl ConfigFile {
    /// `path` must have passed `config::load`, which bounds its size.
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let name = path.display().to_string();
        ensure!(
            path.is_file(),
            "{name} can be read only once; save the config in a file"
        );
        let bytes = std::fs::read(path).with_context(|| format!("cannot read {name}"))?;
        let config = config::parse(&crate::text::decode(&bytes), &name)?.config;
        Ok(Self { bytes, config })
    }
}

/// Where a node's `/` is: this host's own, or a directory such as a mounted disk image.
#[derive(Debug, Clone)]
pub struct Root(PathBuf);

impl Root {
    pub fn new(directory: impl Into<PathBuf>) -> Self {
        Self(directory.into())
    }

    pub fn host() -> Self {
        Self::new("/")
    }

    /// Only then are the container runtime, the daemon and the addresses the node's.
    pub fn is_host(&self) -> bool {
        self.0 == Path::new("/")
    }

    /// Where the node's `path` is, as seen from here.
    pub fn join(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        self.0.join(path.strip_prefix("/").unwrap_or(path))
    }
}

/// Drops nulls and empty collections, so that a document can name every field that it might set.
fn without_empty(value: Json) -> Json {
    let is_set = |value: &Json| match value {
        Json::Null => false,
        Json::Array(items) => !items.is_empty(),
        Json::Object(entries) => !entries.is_empty(),
        _ => true,
    };
    match value {
        Json::Array(items) => items
            .into_iter()
            .map(without_empty)
            .filter(is_set)
            .collect(),
        Json::Object(entries) => entries
            .into_iter()
            .map(|(key, value)| (key, without_empty(value)))
            .filter(|(_, value)| is_set(value))
            .collect(),
        scalar => scalar,
    }
}
