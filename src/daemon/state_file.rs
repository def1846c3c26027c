//! Keeps operators' drains and weights across a restart, in a file beside the control socket.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tracing::warn;

use crate::pool::{Overrides, Removals};

const MAX_FILE_BYTES: usize = 1 << 20;

pub(super) struct StateFile {
    path: PathBuf,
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
    pub fn beside(socket: &Path) -> Self {
        let path = socket.with_added_extension("state");
        let stored = crate::text::read(&path, MAX_FILE_BYTES)
            .and_then(|text| Ok(serde_json::from_str(&text)?));
        let Contents {
            overrides,
            removals,
        } = stored.unwrap_or_else(|error| {
            if error.kind() != io::ErrorKind::NotFound {
                warn!(
                    "cannot read drain states from {}: {error}; peers will supply them",
                    path.display()
                );
            }
            Contents::default()
        });
        Self {
            path,
            at_start: overrides,
            removals,
        }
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
        let write = || -> io::Result<()> {
            let mut file =
                tempfile::NamedTempFile::new_in(self.path.parent().unwrap_or(Path::new("/")))?;
            file.write_all(&serde_json::to_vec(&contents)?)?;
            file.persist(&self.path)
                .map(drop)
                .map_err(|failure| failure.error)
        };
        if let Err(error) = write() {
            warn!(
                "cannot save drain states to {}: {error}; they apply now, but only peers can \
                 restore them after a restart, so make room there",
                self.path.display()
            );
        }
    }
}
