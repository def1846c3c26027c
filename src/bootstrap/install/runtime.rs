//! Loads an image into the node's container runtime, through that runtime's own client.

use std::fmt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use anyhow::{Context, ensure};

use crate::bootstrap::pod::ImageName;

const CONTAINERD_SOCKET: &str = "/run/containerd/containerd.sock";
const DOCKER_SOCKET: &str = "/var/run/docker.sock";
const CRIO_SOCKET: &str = "/var/run/crio/crio.sock";
/// containerd reports an image with this label as pinned, and the kubelet then never collects it.
const PIN_LABEL: &str = "io.cri-containerd.pinned";

#[derive(PartialEq, Eq)]
pub(super) enum Runtime {
    Containerd(PathBuf),
    Docker,
    /// It shares its store with podman.
    CriO,
}

impl Runtime {
    pub(super) fn at(cri_socket: &str) -> Self {
        match cri_socket.trim_start_matches("unix://") {
            socket if socket.contains("docker") && !socket.contains("containerd") => Self::Docker,
            socket if socket.contains("crio") => Self::CriO,
            socket => Self::Containerd(socket.into()),
        }
    }

    /// The one that `cri_socket` names, or else all that run: Docker brings a containerd of its
    /// own, and before `kubeadm init` nothing says which the kubelet will use.
    pub(super) fn present(cri_socket: Option<&str>) -> Vec<Self> {
        match cri_socket {
            Some(socket) => vec![Self::at(socket)],
            None => [
                (
                    CONTAINERD_SOCKET,
                    Self::Containerd(CONTAINERD_SOCKET.into()),
                ),
                (DOCKER_SOCKET, Self::Docker),
                (CRIO_SOCKET, Self::CriO),
            ]
            .into_iter()
            .filter_map(|(socket, runtime)| Path::new(socket).exists().then_some(runtime))
            .collect(),
        }
    }

    pub(super) fn required(cri_socket: Option<&str>) -> anyhow::Result<Vec<Self>> {
        let runtimes = Self::present(cri_socket);
        ensure!(
            !runtimes.is_empty(),
            "no container runtime is running to take the image; start containerd, CRI-O or \
             Docker, set `kubeadm.criSocket`, or pass --image with one in a registry"
        );
        Ok(runtimes)
    }

    /// Whether it has the image, pinned if it can pin.
    pub(super) fn has_pinned(&self, image: &ImageName) -> anyhow::Result<bool> {
        self.has(image, &format!(r#",labels."{PIN_LABEL}"==pinned"#))
    }

    /// False if it can't be asked.
    pub(super) fn lacks(&self, image: &ImageName) -> bool {
        // ctr would wait ten seconds for a containerd that is down.
        let is_down = matches!(self, Self::Containerd(at) if UnixStream::connect(at).is_err());
        !is_down && self.has(image, "").is_ok_and(|has| !has)
    }

    fn has(&self, image: &ImageName, conditions: &str) -> anyhow::Result<bool> {
        let filter = format!(r#"name=="{image}"{conditions}"#);
        let listing = match self {
            Self::Containerd(_) => self.run(&["images", "list", "--quiet", &filter])?,
            Self::Docker | Self::CriO => self.run(&["images", "--quiet", image.as_str()])?,
        };
        Ok(!listing.stdout.trim_ascii().is_empty())
    }

    pub(super) fn load(&self, archive: &Path, image: &ImageName) -> anyhow::Result<()> {
        let archive = archive.to_string_lossy();
        match self {
            Self::Containerd(_) => {
                self.run(&["images", "import", &archive])?;
                self.run(&[
                    "images",
                    "label",
                    image.as_str(),
                    &format!("{PIN_LABEL}=pinned"),
                ])?
            }
            Self::Docker | Self::CriO => self.run(&["load", "--input", &archive])?,
        };
        Ok(())
    }

    /// Leaves the image to the kubelet's collector. If this fails, a few megabytes stay in use.
    pub(super) fn unpin(&self, image: &ImageName) {
        if let Self::Containerd(_) = self {
            let _ = self.run(&["images", "label", image.as_str(), &format!("{PIN_LABEL}=")]);
        }
    }

    fn run(&self, arguments: &[&str]) -> anyhow::Result<Output> {
        let client = match self {
            Self::Containerd(_) => "ctr",
            Self::Docker => "docker",
            Self::CriO => "podman",
        };
        let mut command = Command::new(client);
        if let Self::Containerd(socket) = self {
            command
                .arg("--address")
                .arg(socket)
                .args(["--namespace", "k8s.io"]);
        }
        let output = command.args(arguments).stdin(Stdio::null()).output();
        let output = output.with_context(|| {
            format!(
                "cannot run `{client}`, which loads images into {self}; install it, \
                 or pass --image with one in a registry"
            )
        })?;
        ensure!(
            output.status.success(),
            "`{client} {}` failed: {}; check that {self} is running, and that you are root",
            arguments.join(" "),
            String::from_utf8_lossy(&output.stderr).trim()
        );
        Ok(output)
    }
}

impl fmt::Display for Runtime {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Containerd(_) => "containerd",
            Self::Docker => "Docker",
            Self::CriO => "CRI-O",
        })
    }
}
