//! Replaces a file in one step, by a rename in its own directory.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use tempfile::TempPath;

use super::Action;

/// The kubelet loads every file in its manifests folder but those whose names start with a dot.
const STAGED_PREFIX: &str = ".kubeha-lb.";

/// A file as it should be.
pub(super) struct DesiredFile {
    pub(super) path: PathBuf,
    bytes: Vec<u8>,
    mode: u32,
}

impl DesiredFile {
    pub(super) fn new(path: PathBuf, bytes: Vec<u8>, mode: u32) -> Self {
        Self { path, bytes, mode }
    }

    pub(super) fn action(&self) -> anyhow::Result<Action> {
        let present = match fs::metadata(&self.path) {
            Ok(present) if present.is_file() => present,
            Ok(_) => bail!("{} is not a file; move it away", self.path.display()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Action::Create),
            Err(error) => return Err(failure("read", &self.path, error)),
        };
        // The pod could not read a private file that another user owns.
        let is_same = present.uid() == rustix::process::geteuid().as_raw()
            && present.mode() & 0o7777 == self.mode
            && present.len() == self.bytes.len() as u64
            && fs::read(&self.path).map_err(|error| failure("read", &self.path, error))?
                == self.bytes;
        Ok(if is_same {
            Action::Unchanged
        } else {
            Action::Update
        })
    }

    pub(super) fn stage(&self) -> anyhow::Result<Staged> {
        let directory = self.path.parent().context("the root is not a file")?;
        let write = || {
            DirBuilder::new()
                .recursive(true)
                .mode(0o755)
                .create(directory)?;
            let mut file = tempfile::Builder::new()
                .prefix(STAGED_PREFIX)
                .tempfile_in(directory)?;
            file.write_all(&self.bytes)?;
            file.as_file()
                .set_permissions(Permissions::from_mode(self.mode))?;
            file.as_file().sync_all()?;
            Ok(file.into_temp_path())
        };
        Ok(Staged {
            temporary: write().map_err(|error| failure("write", &self.path, error))?,
            target: self.path.clone(),
        })
    }
}

/// Written in full beside its place. Dropping it deletes it.
pub(super) struct Staged {
    temporary: TempPath,
    target: PathBuf,
}

impl Staged {
    pub(super) fn target(&self) -> &Path {
        &self.target
    }

    pub(super) fn temporary_path(&self) -> &Path {
        &self.temporary
    }

    pub(super) fn commit(self) -> anyhow::Result<()> {
        let renamed = self
            .temporary
            .persist(&self.target)
            .map_err(io::Error::from);
        // After a power cut, a later file must not be there without this one.
        let synced = renamed.and_then(|()| File::open(self.target.with_file_name(""))?.sync_all());
        synced.map_err(|error| failure("replace", &self.target, error))
    }
}

/// Writes a file that anyone may read, all of it or none. A device or pipe is written through.
pub fn write_whole(path: &Path, bytes: Vec<u8>) -> anyhow::Result<()> {
    if path
        .symlink_metadata()
        .is_ok_and(|present| !present.is_file())
    {
        return fs::write(path, bytes).map_err(|error| failure("write", path, error));
    }
    DesiredFile::new(std::path::absolute(path)?, bytes, 0o644)
        .stage()?
        .commit()
}

pub(super) fn failure(verb: &str, path: &Path, error: io::Error) -> anyhow::Error {
    let fix = match error.kind() {
        io::ErrorKind::PermissionDenied => "; run this as root",
        io::ErrorKind::StorageFull => "; free some space there",
        _ => "",
    };
    anyhow::anyhow!("cannot {verb} {}: {error}{fix}", path.display())
}
