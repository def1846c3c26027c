//! Asks containerd for its version, which its config file does not show.

use std::path::Path;
use std::process::{Command, Stdio};

/// That of the running daemon, which may be older than its client.
pub fn major_version(socket: &Path) -> Option<u16> {
    let mut ctr = Command::new("ctr");
    ctr.arg("--address").arg(socket).stdin(Stdio::null());
    ctr.args(["--connect-timeout=2s", "--timeout=2s", "version"]);
    let output = String::from_utf8(ctr.output().ok()?.stdout).ok()?;
    let (_, server) = output.split_once("Server:")?;
    let (_, version) = server.split_once("Version:")?;
    let (major, _) = version
        .trim_start()
        .trim_start_matches('v')
        .split_once('.')?;
    major.parse().ok()
}
