//! The config and the files that it names, as they will be on the node.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path};

use anyhow::{Context, bail};

use super::staging::DesiredFile;
use crate::bootstrap::{ConfigFile, Root};
use crate::config::{self, Config};

const CONFIG_DIRECTORY: &str = "/etc/kubeha-lb";

/// The config as it will load from its default path, with the files to copy there: those that it
/// names by relative paths, and then itself.
pub(super) fn relocated(
    loaded: &Config,
    source: &Path,
    root: &Root,
) -> anyhow::Result<(Config, Vec<DesiredFile>)> {
    let read =
        |path: &Path| fs::read(path).with_context(|| format!("cannot read {}", path.display()));
    let ConfigFile { bytes, mut config } = ConfigFile::read(source)?;
    if root.is_host() {
        loaded.read_secrets()?;
    }

    let from = source.parent().unwrap_or(Path::new("."));
    let to = root.join(CONFIG_DIRECTORY);
    let is_in_place =
        fs::canonicalize(source).ok() == fs::canonicalize(root.join(config::DEFAULT_PATH)).ok();
    let mut files: Vec<DesiredFile> = Vec::new();
    for path in config
        .named_files()
        .into_iter()
        .filter(|path| path.is_relative())
    {
        if path.components().any(|part| part == Component::ParentDir) {
            if is_in_place {
                continue;
            }
            bail!(
                "{} would mean another file once the config is in {CONFIG_DIRECTORY}; \
                 move that file beside the config, or write its absolute path",
                path.display()
            );
        }
        if files.iter().all(|file| file.path != to.join(path)) {
            files.push(DesiredFile::new(
                to.join(path),
                read(&from.join(path))?,
                0o600,
            ));
        }
    }
    files.push(DesiredFile::new(
        root.join(config::DEFAULT_PATH),
        bytes,
        0o600,
    ));
    config.anchor_paths(Path::new(CONFIG_DIRECTORY));
    Ok((config, files))
}

/// The pod runs as root, but without root's right to read other users' files.
pub(super) fn unreadable_files(
    config: &Config,
    copied: &[DesiredFile],
    root: &Root,
) -> Vec<String> {
    let problem = |path: &Path| match fs::metadata(root.join(path)) {
        Ok(file) if file.uid() == 0 || file.mode() & 0o004 != 0 => None,
        Ok(_) => Some(format!(
            "the pod can't read {}; make root its owner",
            path.display()
        )),
        Err(_) => Some(format!(
            "{} does not exist; the pod won't start until it does",
            path.display()
        )),
    };
    let named = config.named_files().into_iter();
    let elsewhere = named.filter(|path| copied.iter().all(|file| file.path != root.join(path)));
    elsewhere.filter_map(problem).collect()
}
