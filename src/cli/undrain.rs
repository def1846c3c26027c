//! `kubeha-lb undrain`

use std::process::ExitCode;

use super::Global;
use super::remote::Remote;
use crate::admin::control::Call;
use crate::model::AdminState;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The backend's name, as `status` lists it
    backend: String,
    #[command(flatten)]
    remote: Remote,
}

pub(super) fn run(global: &Global, args: Args) -> anyhow::Result<ExitCode> {
    let call = Call::SetState {
        backend: args.backend,
        state: AdminState::Enabled,
        force: false,
    };
    args.remote
        .report(&args.remote.client(global)?.command(&call)?)
}
