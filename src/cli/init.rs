//! `kubeha-lb init`

use std::net::Ipv4Addr;
use std::process::ExitCode;

use anyhow::{bail, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use rustix::fs::{FileType, Mode, fchmod, fstat};

use super::print;
use crate::config::{self, Address, Config, Node, Nodes, OneOrMany, Problem, Secret, Vip};
use crate::model::Forwarding;

const HEADER: &str = "# Use this same file on every node. It holds a secret: keep its mode 0600.\n";
const LOCAL_HEADER: &str = "\
# Use this same file on every master and worker. `nodes` lists only the masters.
# All of a host's clients have one address, so stickiness would give them all one apiserver.
";
const FORWARDING_ADVICE: &str = "\
# With `direct`, connections outlive a move of the VIP, and apiservers see their clients' addresses.
# The firewall must then open the apiservers' port to clients. Choose `relay` if it can't, if the
# network filters or learns source addresses (port security, Cisco ACI), or with Calico's eBPF mode
# or Cilium's BPF host routing. Without this key, it is `relay`.
";

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The virtual IP: an unused address on the nodes' network. Repeat it for dual stack
    #[arg(
        long,
        value_name = "ADDRESS",
        required_unless_present = "local",
        value_delimiter = ','
    )]
    vip: Vec<Vip>,
    /// In place of a VIP, every master and worker runs its own balancer on 127.0.0.1
    #[arg(long, conflicts_with_all = ["vip", "interface", "router_id", "forwarding"])]
    local: bool,
    /// A control-plane node. Repeat it for each [default: the nodes find each other]
    #[arg(long, value_name = "NAME=ADDRESS", required_unless_present = "vip", num_args = 1.., value_delimiter = ',')]
    node: Vec<Node>,
    /// The port that clients connect to
    #[arg(long, default_value_t = Config::default().port, value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
    /// The interface for the VIP [default: the one that carries the node's address]
    #[arg(long, value_name = "NAME")]
    interface: Option<String>,
    /// The VRRP router id, which must differ from any other on the network
    #[arg(long, value_name = "ID", default_value_t = Config::default().vrrp.router_id, value_parser = clap::value_parser!(u8).range(1..))]
    router_id: u8,
    /// How clients reach an apiserver
    #[arg(long, value_name = "HOW", default_value_t = Forwarding::Direct, value_parser = forwarding_parser())]
    forwarding: Forwarding,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let file = match args.local {
        true => with_local_balancers(args)?,
        false => with_a_vip(args),
    };
    let explain = |problem: &Problem| format!("{}; {}", problem.cause, problem.fix);
    match config::parse(&file, "init") {
        Ok(loaded) => {
            for warning in &loaded.report.warnings {
                eprintln!("warning: {}", explain(warning));
            }
        }
        Err(report) => {
            let errors: Vec<_> = report.errors.iter().map(explain).collect();
            bail!("{}", errors.join("\n"));
        }
    }
    protect_redirected_output();
    print(&file)?;
    Ok(ExitCode::SUCCESS)
}

fn with_a_vip(args: Args) -> String {
    let mut config = Config {
        vip: OneOrMany(args.vip),
        nodes: match args.node.is_empty() {
            true => Nodes::auto(),
            false => args.node.into(),
        },
        port: args.port,
        interface: args.interface,
        secret: OneOrMany(vec![Secret::generate()]),
        ..Config::default()
    };
    config.vrrp.router_id = args.router_id;
    config.backends = config.backends_from_nodes();
    // Releases without direct forwarding refuse the key, so the relay is chosen by its absence.
    let setting = match args.forwarding {
        Forwarding::Direct => "forwarding: direct",
        Forwarding::Relay => "# forwarding: direct",
    };
    format!(
        "{HEADER}{}\n{FORWARDING_ADVICE}{setting}\n",
        config.to_yaml()
    )
}

/// These balancers have nothing to tell each other, so no worker is given a secret.
fn with_local_balancers(args: Args) -> anyhow::Result<String> {
    let mut config = Config {
        listen_address: Address(Ipv4Addr::LOCALHOST.into()),
        nodes: args.node.into(),
        port: args.port,
        ..Config::default()
    };
    config.sticky.enabled = false;
    config.backends = config.backends_from_nodes();
    ensure!(
        !config.shares_port_with_backends(),
        "a master's apiserver has port {} on 127.0.0.1 too; choose another --port",
        config.port
    );
    Ok(format!("{LOCAL_HEADER}{}", config.to_yaml()))
}

fn forwarding_parser() -> impl TypedValueParser<Value = Forwarding> {
    let paths = [
        PossibleValue::new("direct")
            .help("Through the kernel; connections outlive a move of the VIP"),
        PossibleValue::new("relay")
            .help("Through the holder's process; it asks least of the network"),
    ];
    PossibleValuesParser::new(paths).map(|name| match &*name {
        "direct" => Forwarding::Direct,
        _ => Forwarding::Relay,
    })
}

/// Gives mode 0600 to a file that the shell has just made for `> FILE`, before a secret is in it.
pub(super) fn protect_redirected_output() {
    let stdout = std::io::stdout();
    let is_new_file = fstat(&stdout).is_ok_and(|file| {
        FileType::from_raw_mode(file.st_mode) == FileType::RegularFile && file.st_size == 0
    });
    if is_new_file && let Err(error) = fchmod(&stdout, Mode::RUSR | Mode::WUSR) {
        eprintln!("warning: cannot make the output private: {error}; run chmod 600 on it");
    }
}
