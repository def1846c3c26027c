//! The files and the image that `install` puts on a node, and their replacement.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::config_files::{relocated, unreadable_files};
use super::node::{self, ARCHIVE, BINARY, CRIO_DROP_IN, MANIFEST, PACKAGED_BINARY};
use super::runtime::Runtime;
use super::staging::{DesiredFile, Staged, Undo, sweep_beside};
use super::{Action, InstallOptions, Outcome};
use crate::bootstrap::Root;
use crate::bootstrap::pod::{Executable, Image, ImageName, Manifest, PodOptions};
use crate::config::{self, Config};

pub(super) struct Change {
    pub outcome: Outcome,
    /// As it will load from its place on the node.
    pub config: Config,
    /// Of the files that the config names, what the pod could not read.
    pub unreadable: Vec<String>,
    /// The pod will run this very program.
    pub is_own_image: bool,
    root: Root,
    /// Those that differ. The manifest is last, since the kubelet acts on it at once.
    files: Vec<DesiredFile>,
    /// The config and the copies of its files, whether or not they differ.
    config_paths: Vec<PathBuf>,
    image: ImageName,
    runtimes: Vec<(Runtime, Action)>,
}

impl Change {
    /// Only reads.
    pub fn plan(loaded: &Config, options: &InstallOptions) -> anyhow::Result<Self> {
        let root = options.root;
        let (config, mut files) = relocated(loaded, options.source, root)?;
        let program = Executable::current()?;
        let (image, archive) = match options.image {
            Some(name) => (name.clone(), None),
            None => {
                let image = Image::of(&program)?;
                let name = image.content_name();
                let archive = image.archive(std::slice::from_ref(&name));
                (name, Some(archive))
            }
        };
        let pod = PodOptions {
            image: &image,
            config_path: Path::new(config::DEFAULT_PATH),
            node: options.node,
            root,
        };
        let manifest = Manifest::new(&config, &pod)?;
        let cri_socket = config.kubeadm.cri_socket.as_deref();
        let runtimes = match (archive.is_some(), root.is_host()) {
            (true, true) => Runtime::required(cri_socket)?,
            (true, false) => Vec::from_iter(cri_socket.map(Runtime::at)),
            (false, _) => Vec::new(),
        };

        let mut outcome = Outcome::new(options.dry_run, Some(&image));
        let unreadable = unreadable_files(&config, &files, root);
        outcome.warnings = [
            manifest.warnings,
            unreadable.clone(),
            node::stray_manifests(root),
        ]
        .concat();
        if archive.is_some() && !root.is_host() {
            outcome.warnings.push(format!(
                "under --root no runtime gets the image; on the node, run `kubeha-lb install`, or \
                 `ctr -n k8s.io images import {ARCHIVE}`"
            ));
        }
        let config_paths = files.iter().map(|file| file.path.clone()).collect();
        files.splice(..0, binary(program, root));
        files.extend(archive.map(|bytes| DesiredFile::new(root.join(ARCHIVE), bytes, 0o644)));
        if runtimes.contains(&Runtime::CriO) {
            let path = root.join(CRIO_DROP_IN);
            files.push(DesiredFile::new(path, crio_drop_in().into(), 0o644));
        }
        let yaml = manifest.yaml.into();
        files.push(DesiredFile::new(root.join(MANIFEST), yaml, 0o600));

        let mut change = Self {
            outcome,
            config,
            unreadable,
            is_own_image: options.image.is_none(),
            root: root.clone(),
            files: Vec::new(),
            config_paths,
            image,
            runtimes: Vec::new(),
        };
        for file in files {
            let action = file.action()?;
            change.outcome.record(file.path.display(), action);
            change
                .files
                .extend((action != Action::Unchanged).then_some(file));
        }
        for runtime in runtimes.into_iter().filter(|_| root.is_host()) {
            let image = &change.image;
            let action = match runtime.has_pinned(image)? {
                true => Action::Unchanged,
                false => Action::Create,
            };
            (change.outcome).record(format_args!("{image} in {runtime}"), action);
            change.runtimes.push((runtime, action));
        }
        Ok(change)
    }

    /// Whether the kubelet will replace the pod. It goes by the manifest's text, not by its mode.
    pub fn restarts(&self) -> bool {
        let path = self.root.join(MANIFEST);
        (self.files.iter()).any(|file| file.path == path && file.has_other_text())
    }

    pub fn reloads(&self) -> bool {
        (self.files.iter()).any(|file| self.config_paths.contains(&file.path))
    }

    /// Waits for nothing.
    pub fn apply(self) -> anyhow::Result<Outcome> {
        self.apply_by(|files| Undo::commit(files).map(|_| Vec::new()))
    }

    /// `commit` puts the staged files in place, and returns warnings.
    pub fn apply_by(
        mut self,
        commit: impl FnOnce(Vec<Staged>) -> anyhow::Result<Vec<String>>,
    ) -> anyhow::Result<Outcome> {
        if self.outcome.dry_run {
            return Ok(self.outcome);
        }
        if self.root.is_host() {
            self.config_paths.iter().for_each(|path| sweep_beside(path));
        }
        let former = node::installed_image(&self.root);
        let staged = self.files.iter().map(DesiredFile::stage);
        let staged = staged.collect::<anyhow::Result<Vec<_>>>()?;
        let replaced = self.load_image(&staged).and_then(|()| commit(staged));
        let current = node::installed_image(&self.root);
        let pinned = [former.as_ref(), self.is_own_image.then_some(&self.image)];
        for unused in pinned
            .into_iter()
            .flatten()
            .filter(|it| current.as_ref() != Some(it))
        {
            (self.runtimes.iter()).for_each(|(runtime, _)| runtime.unpin(unused));
        }
        self.outcome.warnings.extend(replaced?);
        if (self.files.iter()).any(|file| file.path == Path::new(CRIO_DROP_IN)) {
            reload_systemd();
        }
        Ok(self.outcome)
    }

    fn load_image(&self, staged: &[Staged]) -> anyhow::Result<()> {
        let new = staged.iter().find(|it| it.target() == Path::new(ARCHIVE));
        let archive = new.map_or(Path::new(ARCHIVE), Staged::temporary_path);
        let mut lacking = self.runtimes.iter().filter(|it| it.1 == Action::Create);
        lacking.try_for_each(|(runtime, _)| runtime.load(archive, &self.image))
    }
}

/// A copy of a packaged program would hide the package's next version, as it comes first on PATH.
fn binary(program: Executable, root: &Root) -> Option<DesiredFile> {
    let path = root.join(BINARY);
    let is_packaged = std::env::current_exe().is_ok_and(|it| it == Path::new(PACKAGED_BINARY));
    match is_packaged && root.is_host() {
        true => (path.exists()).then(|| DesiredFile::link(path, PACKAGED_BINARY.into())),
        false => Some(DesiredFile::new(path, program.bytes, 0o755)),
    }
}

/// CRI-O tells systemd that it is ready after it has wiped, and its unit has no time limit.
fn crio_drop_in() -> String {
    format!(
        "# Written by kubeha-lb. After a power cut CRI-O may delete every image, and this one can't \
         be pulled.\n[Service]\nExecStartPost=-/usr/bin/timeout 60 podman load --quiet --input \
         {ARCHIVE}\n"
    )
}

/// If it fails, systemd reads the drop-in at the next boot, which is when it matters.
pub(super) fn reload_systemd() {
    let mut command = Command::new("systemctl");
    let _ = command.arg("daemon-reload").stdin(Stdio::null()).output();
}
