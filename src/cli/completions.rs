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
    // clap_complete 4.6 spells our hyphen two ways in its bash script, so no flag would complete.
    let script = String::from_utf8(script)?.replace("kubeha__subcmd__lb", "kubeha__lb");
    print(&script)?;
    Ok(ExitCode::SUCCESS)
}
