//! Finds the binaries that scripts/build-releases has made.

use std::path::{Path, PathBuf};

pub fn binaries() -> Vec<PathBuf> {
    let lines = include_str!("releases.txt").lines();
    let commits = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
    let binaries: Vec<PathBuf> = commits.map(binary).collect();
    assert!(!binaries.is_empty(), "releases.txt lists no commit");
    binaries
}

fn binary(commit: &str) -> PathBuf {
    // Cargo does not name the target directory, only one inside it.
    let directories = Path::new(env!("CARGO_TARGET_TMPDIR")).ancestors();
    let mut paths = directories.map(|each| each.join(format!("releases/{commit}/kubeha-lb")));
    let found = paths.find_map(|path| path.canonicalize().ok());
    found.unwrap_or_else(|| {
        panic!("this test needs the released commit {commit}; scripts/build-releases builds it")
    })
}
