//! The last config that a daemon ran, with copies of the files that it names.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::{StateDirectory, read_json, replace};
use crate::clock;
use crate::config::{self, Config};
use crate::crypto::sha256_hex;

const RECORD: &str = "last-good.json";
const COPY_PREFIX: &str = "copy-";

#[derive(Serialize, Deserialize)]
struct Record {
    saved: String,
    /// As YAML with no default spelt out, so that most other releases can read it.
    config: String,
    /// From the path of each file that it names to the name of its copy.
    copies: BTreeMap<PathBuf, String>,
}

#[derive(Debug, Clone)]
pub struct LastGood {
    /// RFC 3339, in UTC.
    pub saved: String,
    pub config: Config,
    copies: BTreeMap<PathBuf, PathBuf>,
}

impl LastGood {
    /// The config, naming the copies: the originals may be what is missing.
    pub fn self_contained(&self) -> Config {
        let mut config = self.config.clone();
        for path in config.named_files_mut() {
            if let Some(copy) = self.copies.get(path) {
                path.clone_from(copy);
            }
        }
        config
    }
}

impl StateDirectory {
    pub fn last_good(&self) -> Option<LastGood> {
        let record: Record = read_json(&self.path().join(RECORD)).ok()?;
        let in_here = |(original, name)| (original, self.path().join(name));
        Some(LastGood {
            saved: record.saved,
            config: config::parse(&record.config, RECORD).ok()?.config,
            copies: record.copies.into_iter().map(in_here).collect(),
        })
    }

    /// The daemon's control socket, where the config now says `named`. A changed one applies only
    /// at the next start.
    pub fn socket_in_use(&self, named: &Path) -> PathBuf {
        let recorded = (!named.exists()).then(|| self.last_good()).flatten();
        let recorded = recorded.map(|last_good| last_good.config.admin.socket);
        (recorded.filter(|socket| socket.exists())).unwrap_or_else(|| named.to_owned())
    }

    /// A copy is named after its contents, so the record that is replaced last always has its own.
    pub fn save_last_good(&self, config: &Config) -> io::Result<()> {
        let mut copies = BTreeMap::new();
        for path in config.named_files() {
            let text = crate::text::read(path, config::MAX_FILE_BYTES)?;
            let name = format!("{COPY_PREFIX}{}", &sha256_hex(text.as_bytes())[..16]);
            replace(&self.path().join(&name), text.as_bytes())?;
            copies.insert(path.to_owned(), name);
        }
        let record = Record {
            saved: clock::now_in_rfc3339(),
            config: config.to_yaml(),
            copies,
        };
        replace(&self.path().join(RECORD), &serde_json::to_vec(&record)?)?;
        for entry in fs::read_dir(self.path())?.flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            if name.starts_with(COPY_PREFIX) && !record.copies.values().any(|kept| *kept == name) {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }
}
