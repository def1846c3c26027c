//! `kubeha-lb completions`

use std::process::ExitCode;

use clap::CommandFactory;

use super::{Cli, Global, print};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The shell that will load the script
    shell: clap_complete::Shell,
}

pub(super) fn run(_: &Global, args: Args) -> anyhow::Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "kubeha-lb", &mut script);
    print(&String::from_utf8(script)?)?;
    Ok(ExitCode::SUCCESS)
}
