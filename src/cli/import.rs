//! `kubeha-lb import`

#[derive(Debug, clap::Args)]
pub struct Args {}

pub(super) fn run(_: &super::Global, _: Args) -> anyhow::Result<std::process::ExitCode> {
    anyhow::bail!("this command is not built yet")
}
