//! The files that bring back the daemon that was running.

use std::fs;
use std::path::{Path, PathBuf};

use crate::bootstrap::install::staging::{DesiredFile, Staged, Undo};
use crate::config::{self, Config};

pub struct WayBack {
    undo: Undo,
    /// Where a config goes that the daemon was not running.
    refused: Option<PathBuf>,
}

impl WayBack {
    /// Commits `files`. What the way back needs is written first, since the disk may fill.
    ///
    /// The config that is there may not be `running`: it may be edited, misspelt or missing.
    /// Putting that back would not bring the daemon back, so `running` stands in for it.
    pub fn commit(files: Vec<Staged>, running: &Config) -> anyhow::Result<Self> {
        let path = Path::new(config::DEFAULT_PATH);
        let (mut stand_ins, mut refused) = (Vec::new(), None);
        if !config::load(path).is_ok_and(|present| present.config == *running) {
            let stage = |path, bytes| DesiredFile::new(path, bytes, 0o600).stage();
            stand_ins.push(stage(path.into(), running.to_yaml().into())?);
            if let Ok(text) = fs::read(path) {
                let aside = refused.insert(path.with_added_extension("refused"));
                stand_ins.push(stage(aside.clone(), text)?);
            }
        }
        let mut undo = Undo::commit(files)?;
        stand_ins.into_iter().for_each(|file| undo.substitute(file));
        Ok(Self { undo, refused })
    }

    /// Returns what came of it.
    pub fn take(self) -> String {
        match (self.undo.restore(), self.refused) {
            (Err(error), _) => format!("not every old file is back ({error:#})"),
            (Ok(()), None) => "the old files are back".into(),
            (Ok(()), Some(path)) => {
                format!(
                    "the old files are back, with your edit in {}",
                    path.display()
                )
            }
        }
    }
}
