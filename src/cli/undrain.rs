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
    /// Returns it to this port alone: `api`, or a name in `extraPorts` [default: every port]
    #[arg(long, value_name = "NAME")]
    port: Option<String>,
    #[command(flatten)]
    remote: Remote,
}

pub(super) fn run(global: &Global, args: Args) -> anyhow::Result<ExitCode> {
    let client = args.remote.client(global)?;
    if let Some(port) = &args.port {
        super::drain::meant(&client.status()?, Some(port), &args.backend)?;
    }
    let call = Call::SetState {
        backend: args.backend,
        state: AdminState::Enabled,
        force: false,
        port: args.port,
    };
    args.remote.report(&client.command(&call)?)
}
