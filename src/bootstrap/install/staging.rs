//! Replaces a file in one step, by a rename in its own directory.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use tempfile::{Builder, TempPath};

use super::Action;

/// The kubelet loads every file in its manifests folder but those whose names start with a dot.
const STAGED_PREFIX: &str = ".kubeha-lb-staged.";

/// A file as it should be.
pub(super) struct DesiredFile {
    pub(super) path: PathBuf,
    contents: Contents,
}

enum Contents {
    Bytes { bytes: Vec<u8>, mode: u32 },
    Link(PathBuf),
}

impl DesiredFile {
    pub(super) fn new(path: PathBuf, bytes: Vec<u8>, mode: u32) -> Self {
        let contents = Contents::Bytes { bytes, mode };
        Self { path, contents }
    }

    pub(super) fn link(path: PathBuf, to: PathBuf) -> Self {
        let contents = Contents::Link(to);
        Self { path, contents }
    }

    pub(super) fn action(&self) -> anyhow::Result<Action> {
        let cannot_read = |error| failure("read", &self.path, error);
        let present = match fs::metadata(&self.path) {
            Ok(present) if present.is_file() => present,
            Ok(_) => bail!("{} is not a file; move it away", self.path.display()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Action::Create),
            Err(error) => return Err(cannot_read(error)),
        };
        let is_same = match &self.contents {
            Contents::Link(to) => self.path.read_link().is_ok_and(|present| present == *to),
            // The pod could not read a private file that another user owns.
            Contents::Bytes { bytes, mode } => {
                present.uid() == rustix::process::geteuid().as_raw()
                    && present.mode() & 0o7777 == *mode
                    && present.len() == bytes.len() as u64
                    && fs::read(&self.path).map_err(cannot_read)? == *bytes
            }
        };
        Ok(if is_same {
            Action::Unchanged
        } else {
            Action::Update
        })
    }

    pub(super) fn has_other_text(&self) -> bool {
        let present = fs::read(&self.path).ok();
        !matches!(&self.contents, Contents::Bytes { bytes, .. } if present.as_ref() == Some(bytes))
    }

    pub(super) fn stage(&self) -> anyhow::Result<Staged> {
        Staged::beside(&self.path, |path| match &self.contents {
            Contents::Link(to) => symlink(to, path),
            Contents::Bytes { bytes, mode } => {
                let mut options = File::options();
                let mut file = options
                    .write(true)
                    .create_new(true)
                    .mode(0o600)
                    .open(path)?;
                let written = (file.write_all(bytes))
                    .and_then(|()| file.set_permissions(Permissions::from_mode(*mode)))
                    .and_then(|()| file.sync_all());
                written.inspect_err(|_| drop(fs::remove_file(path)))
            }
        })
    }
}

/// Written in full beside its place. Dropping it deletes it.
pub(super) struct Staged {
    temporary: TempPath,
    target: PathBuf,
}

impl Staged {
    fn beside(target: &Path, make: impl FnMut(&Path) -> io::Result<()>) -> anyhow::Result<Self> {
        let directory = target.parent().context("the root is not a file")?;
        let made = (DirBuilder::new()
            .recursive(true)
            .mode(0o755)
            .create(directory))
        .and_then(|()| {
            Builder::new()
                .prefix(STAGED_PREFIX)
                .make_in(directory, make)
        });
        Ok(Self {
            temporary: made
                .map_err(|error| failure("write", target, error))?
                .into_temp_path(),
            target: target.to_owned(),
        })
    }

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

/// The files that a change has replaced. They are kept as hard links, which a full disk allows.
#[derive(Default)]
pub(super) struct Undo {
    replaced: Vec<Staged>,
    created: Vec<PathBuf>,
}

impl Undo {
    /// Commits `files` in their order, or none of them.
    pub(super) fn commit(files: Vec<Staged>) -> anyhow::Result<Self> {
        let mut undo = Self::default();
        for file in files {
            if let Err(error) = undo.replace(file) {
                return Err(undo.restore().err().unwrap_or(error));
            }
        }
        Ok(undo)
    }

    fn replace(&mut self, file: Staged) -> anyhow::Result<()> {
        let target = file.target.clone();
        let keep = || Staged::beside(&target, |path| fs::hard_link(&target, path));
        let kept = target.symlink_metadata().is_ok().then(keep).transpose()?;
        file.commit()?;
        match kept {
            Some(kept) => self.replaced.push(kept),
            None => self.created.push(target),
        }
        Ok(())
    }

    /// Makes [`Self::restore`] write `file` first, in place of what was there.
    pub(super) fn substitute(&mut self, file: Staged) {
        self.replaced.retain(|kept| kept.target != file.target);
        self.created.retain(|path| *path != file.target);
        self.replaced.insert(0, file);
    }

    /// A file that can't be put back does not keep the others from it.
    pub(super) fn restore(self) -> anyhow::Result<()> {
        let remove =
            |path: PathBuf| fs::remove_file(&path).map_err(|it| failure("remove", &path, it));
        let restored = self.replaced.into_iter().map(Staged::commit);
        let results = Vec::from_iter(restored.chain(self.created.into_iter().map(remove)));
        results.into_iter().collect()
    }
}

/// Deletes what a killed `install` left beside `path`, which may hold a secret.
pub(super) fn sweep_beside(path: &Path) {
    let entries = fs::read_dir(path.with_file_name("")).into_iter().flatten();
    for entry in entries.flatten() {
        if (entry.file_name().to_string_lossy()).starts_with(STAGED_PREFIX) {
            let _ = fs::remove_file(entry.path());
        }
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
