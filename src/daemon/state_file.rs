//! Keeps operators' drains and weights. A file beside the control socket outlasts a restart, and
//! every release reads it. A copy in the state directory outlasts a reboot too.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tracing::warn;

use super::file_writer::FileWriter;
use crate::pool::{Overrides, Removals};
use crate::stored::{self, StateDirectory};

pub(super) struct StateFile {
    files: Vec<(PathBuf, FileWriter)>,
    at_start: Overrides,
    pub removals: Removals,
}

/// Earlier releases store the overrides alone, and skip the rest.
#[derive(Default, Serialize, Deserialize)]
struct Contents {
    #[serde(flatten)]
    overrides: Overrides,
    #[serde(default)]
    removals: Removals,
}

impl StateFile {
    pub fn open(socket: &Path, state: Option<&StateDirectory>) -> Self {
        let mut paths = vec![socket.with_added_extension("state")];
        paths.extend(state.map(StateDirectory::drains_file));
        // Either may be the later one: a write can fail, and an earlier release has only the first.
        let found = paths.iter().filter_map(|path| read(path));
        let found = found.reduce(|mut first, second| {
            first.overrides.merge(&second.overrides);
            first
        });
        let is_found = found.is_some();
        let Contents {
            overrides,
            removals,
        } = found.unwrap_or_default();
        let with_writer = |path| (path, FileWriter::default());
        let file = Self {
            files: paths.into_iter().map(with_writer).collect(),
            at_start: overrides,
            removals,
        };
        if is_found {
            file.save(&file.at_start);
        }
        file
    }

    /// The overrides that the last run left.
    pub fn load(&self) -> Overrides {
        self.at_start.clone()
    }

    pub fn save(&self, overrides: &Overrides) {
        let contents = Contents {
            overrides: overrides.clone(),
            removals: self.removals.clone(),
        };
        let json = serde_json::to_vec(&contents).expect("its keys are strings");
        for (path, writer) in &self.files {
            let (path, json) = (path.clone(), json.clone());
            writer.write(move || {
                if let Err(error) = stored::replace(&path, &json) {
                    warn!(
                        "cannot save drain states to {}: {error}; they apply now, but only peers \
                         may restore them after a restart, so make room there",
                        path.display()
                    );
                }
            });
        }
    }
}

fn read(path: &Path) -> Option<Contents> {
    let complain = |error: &io::Error| {
        if error.kind() != io::ErrorKind::NotFound {
            warn!(
                "cannot read drain states from {}: {error}; peers will supply them",
                path.display()
            );
        }
    };
    stored::read_json(path).inspect_err(complain).ok()
}
