//! `kubeha-lb schema`

use std::process::ExitCode;

use super::{Global, print_json};

#[derive(Debug, clap::Args)]
pub struct Args {}

pub(super) fn run(_: &Global, _: Args) -> anyhow::Result<ExitCode> {
    print_json(&crate::config::json_schema())?;
    Ok(ExitCode::SUCCESS)
}
