//! Finds the real programs that tests run. A missing one fails the test, by name.

use std::env;
use std::path::PathBuf;

/// The release whose kubectl, kubelet, control plane and etcd are fetched.
pub const KUBERNETES: &str = "1.34";
const DEFAULT_TOOLS: &str = "/var/cache/kubeha-lb-tests";

/// The kubeha-lb under test: `$KUBEHA_LB_BINARY`, or the one that cargo built.
pub fn binary() -> PathBuf {
    let chosen = env::var_os("KUBEHA_LB_BINARY").map(PathBuf::from);
    let path = chosen
        .or_else(|| env::var_os("CARGO_BIN_EXE_kubeha-lb").map(PathBuf::from))
        // Cargo tells an example nothing, but puts it one directory below the binary.
        .unwrap_or_else(|| {
            env::current_exe()
                .expect("procfs")
                .with_file_name("../kubeha-lb")
        });
    path.canonicalize()
        .unwrap_or_else(|error| panic!("cannot find kubeha-lb at {}: {error}", path.display()))
}

/// A program on `PATH`, or in the `sbin` directories that a user's `PATH` lacks.
#[track_caller]
pub fn program(name: &str) -> PathBuf {
    let path = env::var_os("PATH").unwrap_or_default();
    let directories = env::split_paths(&path).chain(["/usr/sbin".into(), "/sbin".into()]);
    let mut candidates = directories.map(|directory| directory.join(name));
    match candidates.find(|candidate| candidate.is_file()) {
        Some(found) => found,
        None => panic!("this test needs the program `{name}`; scripts/test installs it"),
    }
}

/// A program of one Kubernetes release, such as `("1.30", "kubeadm")`.
#[track_caller]
pub fn kubernetes_program(minor: &str, name: &str) -> PathBuf {
    let tools = env::var_os("KUBEHA_LB_TOOLS").unwrap_or(DEFAULT_TOOLS.into());
    let path = PathBuf::from(tools).join(minor).join("bin").join(name);
    assert!(
        path.is_file(),
        "this test needs `{name}` of Kubernetes {minor} at {}; scripts/test fetches it",
        path.display()
    );
    path
}
