//! The parts of the `kubeha-lb` binary. This library exists for the project's own tests,
//! benchmarks and fuzz targets: users rely on the binary.
#![doc(hidden)]

pub mod admin;
pub mod bootstrap;
pub mod build;
pub mod cli;
mod clock;
pub mod config;
pub mod crypto;
pub mod daemon;
pub mod datapath;
pub mod election;
mod elf;
pub mod health;
pub mod import;
pub mod listen;
pub mod logging;
pub mod model;
pub mod net;
pub mod peers;
pub mod pool;
pub mod runtime;
pub mod stored;
pub mod sync;
pub mod sys;
pub mod text;
pub mod vip;
pub mod yaml;
