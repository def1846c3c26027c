//! Keeps operators' drains and weights across a restart, in a file beside the control socket.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tracing::warn;

use crate::pool::Overrides;

const MAX_FILE_BYTES: usize = 1 << 20;

pub(super) struct StateFile(PathBuf);

impl StateFile {
    pub fn beside(socket: &Path) -> Self {
        Self(socket.with_added_extension("state"))
    }

    pub fn load(&self) -> Overrides {
        let stored = crate::text::read(&self.0, MAX_FILE_BYTES)
            .and_then(|text| Ok(serde_json::from_str(&text)?));
        stored.unwrap_or_else(|error| {
            if error.kind() != io::ErrorKind::NotFound {
                warn!(
                    "cannot read drain states from {}: {error}; peers will supply them",
                    self.0.display()
                );
            }
            Overrides::default()
        })
    }

    pub fn save(&self, overrides: &Overrides) {
        let write = || -> io::Result<()> {
            let mut file =
                tempfile::NamedTempFile::new_in(self.0.parent().unwrap_or(Path::new("/")))?;
            file.write_all(&serde_json::to_vec(overrides)?)?;
            file.persist(&self.0)
                .map(drop)
                .map_err(|failure| failure.error)
        };
        if let Err(error) = write() {
            warn!(
                "cannot save drain states to {}: {error}; they apply now, but only peers can \
                 restore them after a restart, so make room there",
                self.0.display()
            );
        }
    }
}
