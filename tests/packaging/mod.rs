//! The files of a release, given to the real dpkg, rpm and podman. They are made of the binary under
//! test, unless `KUBEHA_LB_DIST` names a release's directory, as `scripts/check-release` does.

mod cloud_init;
mod contents;
mod emulated;
mod files;
mod host;
mod image;
#[cfg(target_feature = "crt-static")]
mod name_lookup;
mod packages;
mod role;

use std::path::PathBuf;
use std::sync::LazyLock;

/// Packaging takes seconds, so the tests share one result.
fn dist() -> &'static PathBuf {
    static DIST: LazyLock<(PathBuf, Option<lab::Scratch>)> = LazyLock::new(|| {
        if let Some(directory) = std::env::var_os("KUBEHA_LB_DIST") {
            return (directory.into(), None);
        }
        let scratch = lab::Scratch::new();
        files::build(&lab::binary(), scratch.path());
        (scratch.path().to_owned(), Some(scratch))
    });
    &DIST.0
}

/// This architecture's file with that ending, such as `.deb`.
fn file(ending: &str) -> String {
    files::path(dist(), files::ARCHITECTURE, ending)
}
