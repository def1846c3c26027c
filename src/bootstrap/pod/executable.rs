//! A program, and what it needs in order to start in an image that holds nothing else.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, bail, ensure};

use super::path::normal;
use crate::elf::Elf;

/// Before 2.34, glibc loads these while it runs, so the loader does not list them.
const RESOLVER_LIBRARIES: [&str; 3] = ["libnss_files.so.2", "libnss_dns.so.2", "libresolv.so.2"];

pub struct Executable {
    pub bytes: Vec<u8>,
    /// As images name it.
    pub architecture: &'static str,
    /// The loader and shared libraries. A static program has none.
    pub libraries: Vec<PathBuf>,
}

impl Executable {
    /// This process's program, even if an upgrade has since replaced its file.
    pub fn current() -> anyhow::Result<Self> {
        Self::read(
            &Path::new("/proc")
                .join(fs::read_link("/proc/self")?)
                .join("exe"),
        )
    }

    pub fn read(path: &Path) -> anyhow::Result<Self> {
        Self::inspect(path).with_context(|| format!("cannot make an image of {}", path.display()))
    }

    fn inspect(path: &Path) -> anyhow::Result<Self> {
        ensure!(fs::metadata(path)?.is_file(), "it is not a file");
        let bytes = fs::read(path)?;
        let elf = Elf::parse(&bytes).context("it is not a 64-bit little-endian ELF program")?;
        let architecture = match elf.machine {
            21 => "ppc64le",
            62 => "amd64",
            183 => "arm64",
            243 => "riscv64",
            other => bail!("its ELF machine type, {other}, is not one that Kubernetes runs on"),
        };
        let libraries = match &elf.loader {
            Some(loader) => libraries(loader, path)?,
            None => Vec::new(),
        };
        Ok(Self {
            bytes,
            architecture,
            libraries,
        })
    }
}

/// Whether the file can start with no loader, library or interpreter beside it.
pub(super) fn is_static(path: &Path) -> bool {
    let elf = fs::read(path).ok().and_then(|bytes| Elf::parse(&bytes));
    elf.is_some_and(|elf| elf.loader.is_none())
}

/// Asks the loader, as `ldd` does: only it knows its search path.
fn libraries(loader: &Path, program: &Path) -> anyhow::Result<Vec<PathBuf>> {
    const FIX: &str = "use a static build, as `cargo build --release` in the checkout gives";
    let output = Command::new(loader)
        .arg("--list")
        .arg(std::path::absolute(program)?)
        .env_remove("LD_PRELOAD")
        .output()
        .with_context(|| format!("its loader {} does not run here; {FIX}", loader.display()))?;
    let listing = String::from_utf8_lossy(&output.stdout);
    ensure!(
        output.status.success() && !listing.contains("not found"),
        "its libraries can't all be found ({}); {FIX}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    let mut paths = vec![loader.to_owned()];
    for line in listing.lines() {
        // `libc.so.6 => /lib/libc.so.6 (0x7f…)`; the vDSO's line has no path.
        let found = line
            .split_once(" => ")
            .and_then(|(_, rest)| rest.rsplit_once(" (0x"));
        let Some(path) = found.map(|(path, _)| normal(Path::new(path))) else {
            continue;
        };
        if path.ends_with("libc.so.6") {
            let beside = RESOLVER_LIBRARIES.map(|name| path.with_file_name(name));
            paths.extend(beside.into_iter().filter(|library| library.exists()));
        }
        paths.push(path);
    }
    paths.sort();
    paths.dedup();
    Ok(paths)
}
