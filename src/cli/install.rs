//! `kubeha-lb install`

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use super::{Global, Output, print, print_json};
use crate::bootstrap::Root;
use crate::bootstrap::install::{InstallOptions, Outcome, install};
use crate::bootstrap::pod::ImageName;
use crate::config::Period;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Run this image from a registry [default: one made of this binary, loaded directly]
    #[arg(long, value_name = "NAME")]
    image: Option<ImageName>,
    /// This node's name in the config [default: found by its addresses, or with `nodes: auto` the host's name]
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Write the files and return, even if that restarts a running daemon out of its turn
    #[arg(long)]
    no_wait: bool,
    /// The longest to wait for a successor, and then for the new daemon
    #[arg(
        long,
        value_name = "TIME",
        default_value = "2m",
        conflicts_with = "no_wait"
    )]
    timeout: Period,
    #[command(flatten)]
    target: Target,
}

/// The options that `uninstall` shares.
#[derive(Debug, clap::Args)]
pub(super) struct Target {
    /// Act on the files under this directory, and on nothing that runs
    #[arg(long, value_name = "DIR", default_value = "/")]
    root: PathBuf,
    /// Say what would change, and change nothing
    #[arg(long)]
    pub(super) dry_run: bool,
    /// As JSON, `changed` says whether anything did
    #[arg(short, long, value_enum, default_value_t = Output::Text)]
    output: Output,
}

impl Target {
    pub(super) fn root(&self) -> Root {
        Root::new(&self.root)
    }

    /// Under `--root`, the default config is the one there, if there is one.
    pub(super) fn global(&self, global: &Global) -> Global {
        let inside = self.root().join(crate::config::DEFAULT_PATH);
        let is_default = global.config.as_os_str() == crate::config::DEFAULT_PATH;
        let config = match is_default && inside.exists() {
            true => inside,
            false => global.config.clone(),
        };
        Global {
            config,
            state_dir: global.state_dir.clone(),
        }
    }

    pub(super) fn report(&self, outcome: &Outcome) -> anyhow::Result<ExitCode> {
        for warning in &outcome.warnings {
            // The terminal may have gone during a rollout.
            let _ = writeln!(io::stderr(), "warning: {warning}");
        }
        match self.output {
            Output::Text => print(&outcome.to_string())?,
            Output::Json => print_json(outcome)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

pub(super) fn run(global: &Global, args: Args) -> anyhow::Result<ExitCode> {
    let global = args.target.global(global);
    let options = InstallOptions {
        root: &args.target.root(),
        source: &global.config,
        image: args.image.as_ref(),
        node: args.node.as_deref(),
        wait: (!args.no_wait).then_some(args.timeout.0),
        rehearse: crate::daemon::rehearse,
        dry_run: args.target.dry_run,
    };
    args.target.report(&install(&global.load()?, &options)?)
}
