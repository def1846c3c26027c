//! `kubeha-lb render-kubeadm`

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, anyhow, bail, ensure};

use super::{Global, print};
use crate::bootstrap::kubeadm::{CaHash, Cluster, Credentials, Master, Worker};
use crate::bootstrap::members;
use crate::config::{Address, Config, KubernetesVersion, MAX_FILE_BYTES, Node, is_host_address};

const LOCAL_CA: &str = "/etc/kubernetes/pki/ca.crt";

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The node that will use the config [default: this host]
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// What the node becomes [default: init for the config's first node, join for the others]
    #[arg(long, value_enum)]
    role: Option<Role>,
    /// [default: kubeadm.kubernetesVersion, or else the local kubeadm's]
    #[arg(long, value_name = "VERSION")]
    kubernetes_version: Option<KubernetesVersion>,
    /// A bootstrap token, from `kubeadm token create`
    #[arg(long, env = "KUBEHA_LB_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// The key of the uploaded certificates, from `kubeadm init phase upload-certs`
    #[arg(
        long,
        value_name = "KEY",
        env = "KUBEHA_LB_CERTIFICATE_KEY",
        hide_env_values = true
    )]
    certificate_key: Option<String>,
    /// The cluster's CA certificate, which a join pins [default: /etc/kubernetes/pki/ca.crt]
    #[arg(long, value_name = "FILE")]
    ca_cert: Option<PathBuf>,
    /// The CA's hash, in place of --ca-cert
    #[arg(long, value_name = "sha256:HEX", conflicts_with = "ca_cert")]
    ca_cert_hash: Option<String>,
    /// The own address of a worker, or with `nodes: auto` of another master. Repeat it for dual stack
    #[arg(long, value_name = "ADDRESS", value_delimiter = ',')]
    node_ip: Vec<Address>,
    /// Keep this ClusterConfiguration of a running cluster, and only point it at the VIP
    #[arg(long, value_name = "FILE", conflicts_with = "role")]
    existing: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Role {
    /// The first master
    Init,
    /// A further master
    Join,
    /// A node with no control plane
    Worker,
}

pub(super) fn run(global: &Global, args: Args) -> anyhow::Result<ExitCode> {
    let mut config = global.load()?;
    if config.nodes.is_auto() && args.role != Some(Role::Worker) {
        config = config.with_members(vec![unlisted_master(global, &config, &args)?]);
    }
    let cluster = cluster(&config, args.kubernetes_version.clone())?;
    print(&render(&cluster, &args)?)?;
    Ok(ExitCode::SUCCESS)
}

/// The master to render for, where the config names none.
fn unlisted_master(global: &Global, config: &Config, args: &Args) -> anyhow::Result<Node> {
    ensure!(
        args.role.is_some() || args.existing.is_some(),
        "`nodes: auto` does not say which master is the first; pass --role init or --role join"
    );
    let name = args.node.as_deref();
    if args.node_ip.is_empty() {
        let known = members::known(config, None, &global.state());
        let (me, _) = known.context("for another host, pass --node NAME --node-ip ADDRESS")?;
        if let Some(name) = name.filter(|name| !name.eq_ignore_ascii_case(&me.name)) {
            bail!(
                "this host is {}; pass the address of {name} with --node-ip",
                me.name
            );
        }
        return Ok(me);
    }
    let name = name.context("--node-ip needs that master's name too; pass --node NAME")?;
    let is_first = |ip: &Address| Some(ip.0.is_ipv6()) == config.are_nodes_ipv6();
    let (first, second): (Vec<Address>, Vec<_>) = args.node_ip.iter().copied().partition(is_first);
    let is_own = |ip: &Address| is_host_address(ip.0) && !config.vip_addresses().contains(&ip.0);
    ensure!(
        first.len() == 1 && second.len() <= 1 && args.node_ip.iter().all(is_own),
        "give --node-ip the master's own address in the first VIP's family, and at most one in \
         the other"
    );
    Ok(Node {
        secondary_address: second.first().copied(),
        ..Node::new(name, first[0].0)
    })
}

/// Also warns of what only this version's choice reveals.
pub(super) fn cluster(
    config: &Config,
    version: Option<KubernetesVersion>,
) -> anyhow::Result<Cluster<'_>> {
    let cluster = Cluster::new(config, version)?;
    if let Some(fault) = config.kubeadm.further_deprecation_in(cluster.version.minor) {
        eprintln!("warning: {}; {}", fault.cause, fault.fix);
    }
    Ok(cluster)
}

fn render(cluster: &Cluster, args: &Args) -> anyhow::Result<String> {
    // Parsed here, because clap would repeat a malformed secret in its error.
    let mut secrets = Credentials {
        token: args.token.as_deref().map(str::parse).transpose()?,
        certificate_key: args
            .certificate_key
            .as_deref()
            .map(str::parse)
            .transpose()?,
        ca_hashes: Vec::new(),
    };
    if args.role == Some(Role::Worker) {
        secrets.ca_hashes = ca_hashes(args)?;
        let worker = Worker {
            name: args.node.clone(),
            addresses: args.node_ip.iter().map(|address| address.0).collect(),
        };
        return cluster.render_worker(&worker, &secrets);
    }
    ensure!(
        args.node_ip.is_empty() || cluster.config.nodes.is_auto(),
        "a master's address comes from `nodes`; remove --node-ip, or add --role worker"
    );
    let master = master(cluster, args.node.as_deref())?;
    if let Some(path) = &args.existing {
        let current = crate::text::read(path, MAX_FILE_BYTES).map_err(anyhow::Error::from);
        let rendered = current.and_then(|current| cluster.render_existing(master, &current));
        return rendered.with_context(|| format!("cannot use {}", path.display()));
    }
    if args
        .role
        .map_or(master == cluster.first(), |role| role == Role::Init)
    {
        return cluster.render_init(master, &secrets);
    }
    if !cluster.joins_by_phases() {
        secrets.ca_hashes = ca_hashes(args)?;
    }
    let rendered = cluster.render_join(master, &secrets)?;
    if cluster.uploads_certificates() && secrets.certificate_key.is_none() {
        eprintln!(
            "warning: with no --certificate-key, {} needs copies of the cluster's CA keys in \
             /etc/kubernetes/pki before it joins",
            master.name
        );
    }
    Ok(rendered)
}

fn master<'a>(cluster: &'a Cluster, name: Option<&str>) -> anyhow::Result<&'a Master> {
    match (name, cluster.masters()) {
        (Some(name), _) => cluster
            .master_named(name)
            .map_err(|error| anyhow!("{error}. For a worker, add --role worker")),
        (None, [only]) => Ok(only),
        (None, _) => cluster.master_among(&crate::net::local_addresses()?),
    }
}

/// Empty if none was given and this host has no CA.
fn ca_hashes(args: &Args) -> anyhow::Result<Vec<CaHash>> {
    let local = Some(Path::new(LOCAL_CA)).filter(|path| path.exists());
    match (&args.ca_cert_hash, args.ca_cert.as_deref().or(local)) {
        (Some(hash), _) => Ok(vec![hash.parse()?]),
        (None, Some(path)) => CaHash::of_file(path),
        (None, None) => Ok(Vec::new()),
    }
}
