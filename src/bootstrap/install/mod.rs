//! Puts the static pod and all that it needs on a node, and takes it off again.

mod report;
mod runtime;
mod staging;
mod tables;
mod uninstall;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, bail};

pub use report::{Action, Outcome};
pub use staging::write_whole;
pub use uninstall::{UninstallOptions, uninstall};

use super::pod::{Executable, Image, ImageName, Manifest, PodOptions, image_in};
use super::{ConfigFile, Root};
use crate::config::{self, Config};
use runtime::Runtime;
use staging::DesiredFile;

pub const BINARY: &str = "/usr/local/bin/kubeha-lb";
pub const ARCHIVE: &str = "/var/lib/kubeha-lb/image.tar";
pub const MANIFEST: &str = "/etc/kubernetes/manifests/kubeha-lb.yaml";
const CONFIG_DIRECTORY: &str = "/etc/kubeha-lb";

pub struct InstallOptions<'a> {
    pub root: &'a Root,
    /// Where the config is now.
    pub source: &'a Path,
    /// An image that the node gets by itself. Absent: one made of this program.
    pub image: Option<&'a ImageName>,
    pub node: Option<&'a str>,
    pub dry_run: bool,
}

/// `loaded` is the config at `options.source`. No file is replaced until all have been written
/// beside their places and the runtime has the image, so a failure leaves the node as it was.
pub fn install(loaded: &Config, options: &InstallOptions) -> anyhow::Result<Outcome> {
    let root = options.root;
    let (config, mut files) = relocated(loaded, options.source, root)?;
    if root.is_host() && !config.vip.is_empty() && !config.nodes.is_empty() {
        config.find_node(options.node, &crate::net::local_addresses()?)?;
    }
    let program = Executable::current()?;
    let (name, archive) = match options.image {
        Some(name) => (name.clone(), None),
        None => {
            let image = Image::of(&program)?;
            let name = image.content_name();
            let archive = image.archive(std::slice::from_ref(&name));
            (name, Some(archive))
        }
    };
    let pod = PodOptions {
        image: &name,
        config_path: Path::new(config::DEFAULT_PATH),
        node: options.node,
        root,
    };
    let manifest = Manifest::new(&config, &pod)?;
    let runtimes = match archive.is_some() && root.is_host() {
        true => Runtime::required(config.kubeadm.cri_socket.as_deref())?,
        false => Vec::new(),
    };

    let mut outcome = Outcome::new(options.dry_run, Some(&name));
    outcome.warnings = manifest.warnings;
    outcome
        .warnings
        .extend(unreadable_files(&config, &files, root));
    outcome.warnings.extend(stray_manifests(root));
    if archive.is_some() && !root.is_host() {
        outcome.warnings.push(format!(
            "under --root no runtime gets the image; on the node, run `kubeha-lb install`, or \
             `ctr -n k8s.io images import {ARCHIVE}`"
        ));
    }
    files.insert(0, DesiredFile::new(root.join(BINARY), program.bytes, 0o755));
    files.extend(archive.map(|bytes| DesiredFile::new(root.join(ARCHIVE), bytes, 0o644)));
    files.push(DesiredFile::new(
        root.join(MANIFEST),
        manifest.yaml.into(),
        0o600,
    ));

    let former_image = installed_image(root).filter(|former| *former != name);
    apply(&files, &runtimes, &name, &mut outcome)?;
    if let Some(former) = former_image.filter(|_| !options.dry_run) {
        runtimes.iter().for_each(|runtime| runtime.unpin(&former));
    }
    Ok(outcome)
}

fn apply(
    files: &[DesiredFile],
    runtimes: &[Runtime],
    image: &ImageName,
    outcome: &mut Outcome,
) -> anyhow::Result<()> {
    let mut staged = Vec::new();
    for file in files {
        let action = file.action()?;
        outcome.record(file.path.display(), action);
        if action != Action::Unchanged && !outcome.dry_run {
            staged.push(file.stage()?);
        }
    }
    let new_archive = staged
        .iter()
        .find(|file| file.target() == Path::new(ARCHIVE));
    let archive = new_archive.map_or(Path::new(ARCHIVE), |file| file.temporary_path());
    for runtime in runtimes {
        let action = match runtime.has(image)? {
            true => Action::Unchanged,
            false => Action::Create,
        };
        outcome.record(format_args!("{image} in {runtime}"), action);
        if action == Action::Create && !outcome.dry_run {
            runtime.load(archive, image)?;
        }
    }
    // The manifest is last in `files`: the kubelet acts on it at once.
    staged.into_iter().try_for_each(|file| file.commit())
}

/// The config as it will load from its default path, with the files to copy there: those that it
/// names by relative paths, and then itself.
fn relocated(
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
fn unreadable_files(config: &Config, copied: &[DesiredFile], root: &Root) -> Vec<String> {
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

/// Copies such as `kubeha-lb.yaml.bak`, which the kubelet may run in place of the real one.
fn stray_manifests(root: &Root) -> Vec<String> {
    let manifest = root.join(MANIFEST);
    let entries = fs::read_dir(manifest.with_file_name(""))
        .into_iter()
        .flatten()
        .flatten();
    let is_stray = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.starts_with("kubeha-lb") && *path != manifest && path.is_file()
    };
    let strays = entries.map(|entry| entry.path()).filter(is_stray);
    let warning = |path| format!("the kubelet also loads {path:?}; move it out of that folder");
    strays.map(warning).collect()
}

/// The image in the installed manifest, if it is one that `install` loaded.
fn installed_image(root: &Root) -> Option<ImageName> {
    let manifest = crate::text::read(&root.join(MANIFEST), config::MAX_FILE_BYTES).ok()?;
    image_in(&manifest).filter(ImageName::is_local)
}
