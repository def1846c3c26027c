//! `kubeha-lb plan`

use std::process::ExitCode;

use anyhow::ensure;

use super::{Global, Output, print, print_json, render_kubeadm};
use crate::bootstrap::plan::{Change, Leaver, Plan};
use crate::config::KubernetesVersion;

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("running").args(["existing", "add", "remove", "replace"]).multiple(true))]
#[command(group = clap::ArgGroup::new("leaver").args(["remove", "replace"]))]
pub struct Args {
    /// Start from a running cluster that has a single master
    #[arg(long, conflicts_with_all = ["add", "leaver"])]
    existing: bool,
    /// Add this master, which the config already lists, to a running cluster
    #[arg(long, value_name = "NAME")]
    add: Option<String>,
    /// Remove this master, which the config no longer lists. With --add, replace it by that one
    #[arg(long, value_name = "NAME")]
    remove: Option<String>,
    /// Replace this master by a host of the same name, at the address in the config
    #[arg(long, value_name = "NAME", conflicts_with = "add")]
    replace: Option<String>,
    /// The master that leaves is off for good, so no step runs on it
    #[arg(long, requires = "leaver")]
    dead: bool,
    /// The running master that the cluster is changed from [default: the config's first that stays]
    #[arg(long, value_name = "NAME", requires = "running")]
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
    ensure!(
        !config.nodes.is_auto(),
        "a plan names each master, and `nodes: auto` names none; on each master run `kubeha-lb \
         install`, and give kubeadm the output of `kubeha-lb render-kubeadm --role init` or `join`"
    );
    let cluster = render_kubeadm::cluster(&config, args.kubernetes_version)?;
    let named = |name: Option<String>| name.map(|name| cluster.master_named(&name)).transpose();
    let helper = named(args.node)?;
    let leaver = args.remove.or(args.replace.clone());
    let change = Change {
        leaver: leaver
            .map(|name| Leaver::new(&name, args.dead))
            .transpose()?,
        joiner: named(args.add.or(args.replace))?,
    };
    let plan = if args.existing {
        Plan::for_existing(&cluster, helper.unwrap_or(cluster.first()), &global.config)?
    } else if change.leaver.is_some() || change.joiner.is_some() {
        Plan::for_change(&cluster, &change, helper, &global.config)?
    } else {
        Plan::for_new(&cluster, &global.config)?
    };
    match args.output {
        Output::Text => print(&plan.to_string())?,
        Output::Json => print_json(&plan)?,
    }
    Ok(ExitCode::SUCCESS)
}
