//! What the daemon keeps across a reboot. The commands read it too.
//!
//! Each config path has a directory of its own, so a mistyped path never finds another daemon's
//! files. Whatever a release can't read here, it ignores.

mod exit;
mod last_good;
mod members;

use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

pub use exit::{Ending, Exit};
pub use last_good::LastGood;
pub use members::StoredMembers;

use crate::crypto::sha256_hex;

pub const DEFAULT_DIRECTORY: &str = "/var/lib/kubeha-lb/state";
const MAX_FILE_BYTES: usize = 4 << 20;

#[derive(Debug, Clone)]
pub struct StateDirectory(PathBuf);

impl StateDirectory {
    /// The one under `parent` for the daemon that reads `config`.
    pub fn of(parent: &Path, config: &Path) -> Self {
        let absolute = |path: &Path| std::path::absolute(path).unwrap_or_else(|_| path.into());
        let key = sha256_hex(absolute(config).as_os_str().as_encoded_bytes());
        Self(absolute(parent).join(&key[..12]))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Creates it, and keeps other daemons from writing to it while the result lives.
    pub fn claim(&self) -> io::Result<File> {
        (DirBuilder::new().recursive(true).mode(0o700)).create(&self.0)?;
        let directory = File::open(&self.0)?;
        directory.try_lock()?;
        Ok(directory)
    }

    pub fn drains_file(&self) -> PathBuf {
        self.0.join("drains.json")
    }
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> io::Result<T> {
    let text = crate::text::read(path, MAX_FILE_BYTES)?;
    Ok(serde_json::from_str(&text)?)
}

/// Replaces a file with one of mode 0600. After a power cut it is the old one or the new one.
pub fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    let directory = path.parent().unwrap_or(Path::new("/"));
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    file.write_all(contents)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    File::open(directory)?.sync_all()
}
