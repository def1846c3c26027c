//! `kubeha-lb rebalance`

use std::process::ExitCode;

use super::Global;
use super::remote::Remote;
use crate::admin::control::Call;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    remote: Remote,
}

pub(super) fn run(global: &Global, Args { remote }: Args) -> anyhow::Result<ExitCode> {
    remote.report(&remote.client(global)?.command(&Call::Rebalance)?)
}
