//! `kubeha-lb uninstall`

use std::process::ExitCode;

use super::Global;
use super::install::Target;
use crate::bootstrap::install::{UninstallOptions, uninstall};
use crate::config::{Config, Period};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Also remove the binary and the config
    #[arg(long)]
    purge: bool,
    /// How long to wait for the daemon to end
    #[arg(long, value_name = "TIME", default_value = "90s")]
    timeout: Period,
    #[command(flatten)]
    target: Target,
}

pub(super) fn run(global: &Global, args: Args) -> anyhow::Result<ExitCode> {
    // A broken config may be the very reason to uninstall.
    let global = args.target.global(global);
    let state = global.state();
    let config = global.load().unwrap_or_else(|_| {
        if let Some(last_good) = state.last_good() {
            return last_good.config;
        }
        if global.config.exists() {
            eprintln!(
                "warning: {} does not load, so its VIP can't be looked for; `kubeha-lb check` says why",
                global.config.display()
            );
        }
        Config::default()
    });
    let options = UninstallOptions {
        root: &args.target.root(),
        state: &state,
        purge: args.purge,
        timeout: args.timeout.0,
        dry_run: args.target.dry_run,
    };
    args.target.report(&uninstall(&config, &options)?)
}
