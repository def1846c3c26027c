//! `kubeha-lb run`

use std::process::ExitCode;

use super::Global;
use crate::config::LogFormat;
use crate::daemon::{self, Options};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// This node's name in `nodes` [default: the one whose address this host has, or with `nodes: auto` the host's name]
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Overrides `log.format`
    #[arg(long, value_enum, value_name = "FORMAT")]
    log_format: Option<LogFormat>,
}

pub(super) fn run(global: &Global, args: Args) -> anyhow::Result<ExitCode> {
    daemon::run(Options {
        config_path: global.config.clone(),
        state: global.state(),
        node: args.node,
        log_format: args.log_format,
    })?;
    Ok(ExitCode::SUCCESS)
}
