//! `kubeha-lb step-down`

use std::process::ExitCode;

use super::Global;
use super::remote::Remote;
use crate::admin::control::Call;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The node that is to hold the VIP, wherever it is now
    #[arg(long, value_name = "NODE")]
    to: Option<String>,
    #[command(flatten)]
    remote: Remote,
}

pub(super) fn run(global: &Global, Args { to, remote }: Args) -> anyhow::Result<ExitCode> {
    remote.report(&remote.client(global)?.command(&Call::StepDown { to })?)
}
