//! `kubeha-lb plan`

use std::process::ExitCode;

use super::{Global, Output, print, print_json};
use crate::bootstrap::kubeadm::Cluster;
use crate::bootstrap::plan::Plan;
use crate::config::KubernetesVersion;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Start from a running cluster that has a single master
    #[arg(long)]
    existing: bool,
    /// That single master [default: the config's first node]
    #[arg(long, value_name = "NAME", requires = "existing")]
    node: Option<String>,
    /// [default: kubeadm.kubernetesVersion, or else the local kubeadm's]
    #[arg(long, value_name = "VERSION")]
    kubernetes_version: Option<KubernetesVersion>,
    /// As JSON, lists each step's nodes and commands
    #[arg(short, long, value_enum, default_value_t = Output::Text)]
    output: Output,
}

pub(super) fn run(global: &Global, args: Args) -> anyhow::Result<ExitCode> {
    let config = global.load()?;
    let cluster = Cluster::new(&config, args.kubernetes_version)?;
    let plan = if args.existing {
        let named = args
            .node
            .map(|name| cluster.master_named(&name))
            .transpose()?;
        Plan::for_existing(&cluster, named.unwrap_or(cluster.first()), &global.config)?
    } else {
        Plan::for_new(&cluster, &global.config)
    };
    match args.output {
        Output::Text => print(&plan.to_string())?,
        Output::Json => print_json(&plan)?,
    }
    Ok(ExitCode::SUCCESS)
}
