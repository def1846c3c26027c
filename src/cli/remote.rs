//! What every command to a running daemon shares.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use super::{Global, Output, print, print_json};
use crate::admin::control::Client;

pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Debug, clap::Args)]
pub(super) struct Remote {
    /// The daemon's control socket [default: `admin.socket` in the config]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// The form of the result
    #[arg(short, long, value_enum, default_value_t = Output::Text)]
    pub output: Output,
}

impl Remote {
    pub fn client(&self, global: &Global) -> anyhow::Result<Client> {
        match &self.socket {
            Some(socket) => Ok(Client::new(socket)),
            None => super::socket::find(global).map(Client::new),
        }
    }

    /// Prints what a command did.
    pub fn report(&self, message: &str) -> anyhow::Result<ExitCode> {
        match self.output {
            Output::Text => print(message)?,
            Output::Json => print_json(&serde_json::json!({ "message": message }))?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
