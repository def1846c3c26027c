//! Keeps operators' drains and weights across a restart, in a file beside the control socket.

use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};
use tracing::warn;

use super::file_writer::FileWriter;
use crate::pool::{Overrides, Removals};

const MAX_FILE_BYTES: usize = 1 << 20;

pub(super) struct StateFile {
    writer: FileWriter,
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
            writer: FileWriter::new(path, complain),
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
        let json = serde_json::to_vec(&contents).expect("its keys are strings");
        self.writer.write(json);
    }
}

fn complain(path: &Path, error: io::Error) {
    warn!(
        "cannot save drain states to {}: {error}; they apply now, but only peers can \
         restore them after a restart, so make room there",
        path.display()
    );
}
