//! Makes the files of a release, and names them. tests/cluster shares this.

use std::path::{Path, PathBuf};
use std::process::Command;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
pub const ARCHITECTURE: &str = match cfg!(target_arch = "aarch64") {
    true => "arm64",
    false => "amd64",
};

pub fn in_checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A debug build's symbols are left out, since they would take seconds to compress.
pub fn build(binary: &Path, directory: &Path) {
    let stripped = directory.join("stripped");
    lab::run(Command::new("strip").arg(binary).arg("-o").arg(&stripped)).success();
    let mut build = Command::new(in_checkout("packaging/build"));
    lab::run(build.arg(&stripped).arg(directory)).success();
}

pub fn path(directory: &Path, architecture: &str, ending: &str) -> String {
    let directory = directory.display();
    format!("{directory}/kubeha-lb-{VERSION}-linux-{architecture}{ending}")
}

/// A script after which a mount namespace can take the packages in `directory`, and keeps what
/// they write to itself.
pub fn make_usr_writable(directory: &Path) -> String {
    let script = include_str!("make-usr-writable");
    format!("set -- {}\n{script}", path(directory, ARCHITECTURE, ""))
}
