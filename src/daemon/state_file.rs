//! Keeps operators' drains and weights. A file beside the control socket outlasts a restart, and
//! every release reads it. A copy in the state directory outlasts a reboot too.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tracing::warn;

use super::file_writer::FileWriter;
use super::frontend::Extra;
use crate::pool::{Overrides, Removals};
use crate::stored::{self, StateDirectory};

pub(super) struct StateFile {
    files: Vec<(PathBuf, FileWriter)>,
    contents: Contents,
}

/// Earlier releases store the API's overrides alone, and skip the rest.
#[derive(Default, Serialize, Deserialize)]
struct Contents {
    #[serde(flatten)]
    api: OfPool,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    ports: BTreeMap<u16, OfPool>,
}

#[derive(Default, Serialize, Deserialize)]
struct OfPool {
    #[serde(flatten)]
    overrides: Overrides,
    #[serde(default)]
    removals: Removals,
}

impl Contents {
    fn of(&mut self, extra: Extra) -> &mut OfPool {
        match extra {
            Some(port) => self.ports.entry(port).or_default(),
            None => &mut self.api,
        }
    }
}

impl StateFile {
    pub fn open(socket: &Path, state: Option<&StateDirectory>) -> Self {
        let mut paths = vec![socket.with_added_extension("state")];
        paths.extend(state.map(StateDirectory::drains_file));
        // Either may be the later one: a write can fail, and an earlier release has only the first.
        let found = paths.iter().filter_map(|path| read(path));
        let found = found.reduce(|mut first, second| {
            first.api.overrides.merge(&second.api.overrides);
            for (port, pool) in second.ports {
                first.of(Some(port)).overrides.merge(&pool.overrides);
            }
            first
        });
        let is_found = found.is_some();
        let with_writer = |path| (path, FileWriter::default());
        let file = Self {
            files: paths.into_iter().map(with_writer).collect(),
            contents: found.unwrap_or_default(),
        };
        if is_found {
            file.write();
        }
        file
    }

    pub fn overrides(&mut self, extra: Extra) -> Overrides {
        self.contents.of(extra).overrides.clone()
    }

    /// A change is stored with the next [`Self::save`].
    pub fn removals(&mut self, extra: Extra) -> &mut Removals {
        &mut self.contents.of(extra).removals
    }

    pub fn save(&mut self, extra: Extra, overrides: Overrides) {
        self.contents.of(extra).overrides = overrides;
        self.write();
    }

    /// Forgets the drains of the other `extraPorts`.
    pub fn keep_ports(&mut self, ports: &[u16]) {
        let before = self.contents.ports.len();
        self.contents.ports.retain(|port, _| ports.contains(port));
        if self.contents.ports.len() < before {
            self.write();
        }
    }

    fn write(&self) {
        let json = serde_json::to_vec(&self.contents).expect("its keys are strings or numbers");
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
