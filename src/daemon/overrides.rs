//! Keeps operators' drains and weights across a restart, in a file beside the control socket.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use tracing::warn;

use crate::config::Config;
use crate::datapath::relay::Proxy;
use crate::model::Override;
use crate::peers::Overrides;

const MAX_FILE_BYTES: usize = 1 << 20;

pub(super) struct Store {
    path: PathBuf,
    current: Overrides,
}

impl Store {
    pub fn load(socket: &Path) -> Self {
        let path = socket.with_added_extension("state");
        let stored = crate::text::read(&path, MAX_FILE_BYTES)
            .and_then(|text| Ok(serde_json::from_str(&text)?));
        let current = stored.unwrap_or_else(|error| {
            if error.kind() != io::ErrorKind::NotFound {
                warn!(
                    "cannot read drain states from {}: {error}; peers will supply them",
                    path.display()
                );
            }
            Overrides::default()
        });
        Self { path, current }
    }

    pub fn current(&self) -> &Overrides {
        &self.current
    }

    pub fn set(&mut self, backend: &str, value: Override, node: &str) {
        let wall_clock = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        self.current
            .set(backend, value, node, wall_clock.as_millis() as u64);
        self.save();
    }

    /// Returns whether anything changed.
    pub fn merge(&mut self, theirs: &Overrides) -> bool {
        let has_changed = self.current.merge(theirs);
        if has_changed {
            self.save();
        }
        has_changed
    }

    pub fn apply(&self, config: &Config, proxy: &Proxy) {
        for backend in &config.backends {
            proxy.set_override(&backend.name, self.current.get(&backend.name));
        }
    }

    fn save(&self) {
        let write = || -> io::Result<()> {
            let mut file =
                tempfile::NamedTempFile::new_in(self.path.parent().unwrap_or(Path::new("/")))?;
            file.write_all(&serde_json::to_vec(&self.current)?)?;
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
