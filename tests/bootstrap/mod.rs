//! `render-kubeadm`, `plan`, `render-manifest`, `image`, `install` and `uninstall`.
//! tests/cluster runs them all for real.

mod bad_input;
pub mod direct;
mod image;
mod install;
mod manifest;
mod old_versions;
mod plan;
mod real_kubeadm;
mod runtimes;
mod uninstall;
mod workspace;
