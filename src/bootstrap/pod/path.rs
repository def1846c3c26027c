//! Paths as a pod's volumes and its image need them.

use std::path::{Component, Path, PathBuf};

/// Without `.` and `..`, which Kubernetes refuses in a volume's path.
pub(super) fn normal(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => drop(normal.pop()),
            other => normal.push(other),
        }
    }
    normal
}
