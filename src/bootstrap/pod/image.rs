//! A container image of one program, as an archive that `ctr`, `docker` and `podman` all load.
//!
//! It holds no time, owner or host name, so the same program always gives the same bytes.

use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;
use std::str::FromStr;

use anyhow::Context;
use serde_json::{Value as Json, json};
use tar::{EntryType, Header};

use super::Executable;
use crate::bootstrap::sha256_hex;
use crate::build::VERSION;

/// At the root, where no mount of a host's directory can hide it.
pub(super) const PROGRAM: &str = "/kubeha-lb";
/// No registry answers for `localhost`, so nobody else can publish under this name.
const REPOSITORY: &str = "localhost/kubeha-lb";
const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";

/// A reference such as `registry.example.org/kubeha-lb:1.0`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ImageName(String);

impl ImageName {
    /// The name in `manifests/kubeha-lb.yaml`.
    pub fn of_release() -> Self {
        Self(format!("{REPOSITORY}:{VERSION}"))
    }

    /// Whether it was loaded from an archive, and so can't be pulled.
    pub fn is_local(&self) -> bool {
        self.0.starts_with("localhost/")
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// With the registry and tag that a short name implies: `ctr` stores a name as it is given,
    /// and the kubelet asks for the long one.
    fn qualified(&self) -> String {
        let registry = match self.0.split_once('/') {
            None => "docker.io/library/",
            Some((host, _)) if host == "localhost" || host.contains(['.', ':']) => "",
            Some(_) => "docker.io/",
        };
        let has_tag = self.0.rsplit('/').take(1).any(|last| last.contains(':'));
        format!("{registry}{self}{}", if has_tag { "" } else { ":latest" })
    }
}

impl FromStr for ImageName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "._-/:@".contains(c);
        let is_edge = |c: char| c.is_ascii_alphanumeric();
        match text.starts_with(is_edge) && text.ends_with(is_edge) && text.chars().all(allowed) {
            true => Ok(Self(text.to_owned())),
            false => Err("write an image's name, as in registry.example.org/kubeha-lb:1.0"),
        }
    }
}

impl fmt::Display for ImageName {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

pub struct Image {
    layer: Blob,
    config: Blob,
    architecture: &'static str,
}

impl Image {
    pub fn of(program: &Executable) -> anyhow::Result<Self> {
        let mut layer = Archive::default();
        layer.add(Path::new(PROGRAM), 0o755, &program.bytes);
        for path in &program.libraries {
            let bytes = std::fs::read(path)
                .with_context(|| format!("cannot read the library {}", path.display()))?;
            layer.add(path, 0o755, &bytes);
        }
        let layer = Blob::new(layer.finish());

        let mut environment = vec!["PATH=/".to_owned()];
        // The image has no ld.so.cache to say where the libraries are.
        let directories = program
            .libraries
            .iter()
            .filter_map(|path| path.parent()?.to_str());
        let directories = Vec::from_iter(BTreeSet::from_iter(directories));
        if !directories.is_empty() {
            environment.push(format!("LD_LIBRARY_PATH={}", directories.join(":")));
        }
        let epoch = "1970-01-01T00:00:00Z";
        let config = Blob::of_json(&json!({
            "created": epoch,
            "architecture": program.architecture,
            "os": "linux",
            "config": {
                "Entrypoint": [PROGRAM],
                "Cmd": ["run"],
                "Env": environment,
                "Labels": {
                    "org.opencontainers.image.title": "kubeha-lb",
                    "org.opencontainers.image.version": VERSION,
                    "org.opencontainers.image.licenses": env!("CARGO_PKG_LICENSE"),
                },
            },
            "rootfs": {"type": "layers", "diff_ids": [layer.digest()]},
            "history": [{"created": epoch, "created_by": "kubeha-lb image"}],
        }));
        Ok(Self {
            layer,
            config,
            architecture: program.architecture,
        })
    }

    /// Changes with the content, so a new binary changes the manifest, and the kubelet acts on it.
    pub fn content_name(&self) -> ImageName {
        ImageName(format!(
            "{REPOSITORY}:{VERSION}-{}",
            &self.config.hash[..12]
        ))
    }

    pub fn archive(&self, names: &[ImageName]) -> Vec<u8> {
        let manifest = Blob::of_json(&json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST_TYPE,
            "config": self.config.descriptor("application/vnd.oci.image.config.v1+json"),
            "layers": [self.layer.descriptor("application/vnd.oci.image.layer.v1.tar")],
        }));
        let names: Vec<String> = names.iter().map(ImageName::qualified).collect();
        let entry = |name: &String| {
            let mut entry = manifest.descriptor(MANIFEST_TYPE);
            entry["platform"] = json!({"architecture": self.architecture, "os": "linux"});
            entry["annotations"] = json!({
                "io.containerd.image.name": name,
                "org.opencontainers.image.ref.name": name,
            });
            entry
        };
        let index = json!({
            "schemaVersion": 2,
            "mediaType": "application/vnd.oci.image.index.v1+json",
            "manifests": names.iter().map(entry).collect::<Json>(),
        });
        // Docker's own index of the same blobs, for versions that don't read the OCI one.
        let docker = json!([{
            "Config": self.config.path(),
            "RepoTags": names,
            "Layers": [self.layer.path()],
        }]);

        let mut archive = Archive::default();
        for (path, json) in [
            ("oci-layout", json!({"imageLayoutVersion": "1.0.0"})),
            ("index.json", index),
            ("manifest.json", docker),
        ] {
            archive.add(Path::new(path), 0o644, json.to_string().as_bytes());
        }
        for blob in [&manifest, &self.config, &self.layer] {
            archive.add(Path::new(&blob.path()), 0o644, &blob.bytes);
        }
        archive.finish()
    }
}

struct Blob {
    bytes: Vec<u8>,
    hash: String,
}

impl Blob {
    fn new(bytes: Vec<u8>) -> Self {
        let hash = sha256_hex(&bytes);
        Self { bytes, hash }
    }

    fn of_json(json: &Json) -> Self {
        Self::new(json.to_string().into_bytes())
    }

    fn digest(&self) -> String {
        format!("sha256:{}", self.hash)
    }

    fn path(&self) -> String {
        format!("blobs/sha256/{}", self.hash)
    }

    fn descriptor(&self, media_type: &str) -> Json {
        json!({"mediaType": media_type, "digest": self.digest(), "size": self.bytes.len()})
    }
}

/// A tar file in memory, in which each file follows its directories.
struct Archive {
    builder: tar::Builder<Vec<u8>>,
    directories: BTreeSet<std::path::PathBuf>,
}

impl Default for Archive {
    fn default() -> Self {
        Self {
            builder: tar::Builder::new(Vec::new()),
            directories: BTreeSet::new(),
        }
    }
}

impl Archive {
    fn add(&mut self, path: &Path, mode: u32, bytes: &[u8]) {
        let path = path.strip_prefix("/").unwrap_or(path);
        let parents: Vec<&Path> = path.ancestors().skip(1).collect();
        for parent in parents.into_iter().rev().skip(1) {
            if self.directories.insert(parent.to_owned()) {
                self.append(parent, EntryType::Directory, 0o755, &[]);
            }
        }
        self.append(path, EntryType::Regular, mode, bytes);
    }

    fn append(&mut self, path: &Path, kind: EntryType, mode: u32, bytes: &[u8]) {
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(bytes.len() as u64);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(0);
        let appended = self.builder.append_data(&mut header, path, bytes);
        appended.expect("the path is relative with no `..`, and a Vec takes every write");
    }

    fn finish(self) -> Vec<u8> {
        self.builder.into_inner().expect("a Vec takes every write")
    }
}
