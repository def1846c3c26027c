//! `kubeha-lb forget`

use std::process::ExitCode;

use super::Global;
use super::remote::Remote;
use crate::admin::control::Call;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The member's name, as `status` shows it
    node: String,
    #[command(flatten)]
    remote: Remote,
}

pub(super) fn run(global: &Global, Args { node, remote }: Args) -> anyhow::Result<ExitCode> {
    remote.report(&remote.client(global)?.command(&Call::Forget { node })?)
}
