//! `kubeha-lb import`

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::json;

use super::{Output, print, print_json};
use crate::config::{Node, Vip};
use crate::import::{self, Advice, Options, Warning};

const HEADER: &str = "# Use this same file on every node. It holds secrets: keep its mode 0600.\n";

#[derive(Debug, clap::Args)]
pub struct Args {
    /// haproxy.cfg, nginx.conf, keepalived.conf, a keepalived or kube-vip manifest, or a Cluster
    /// API template, from one master or all. A kubeha-lb config among them lends its secret
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// A host that will run kubeha-lb. Repeat it for each [default: those that the files name]
    #[arg(long, value_name = "NAME=ADDRESS", value_delimiter = ',')]
    node: Vec<Node>,
    /// The frontend, backend or listen section, the upstream, or the virtual server's ADDRESS:PORT
    /// that serves the API [default: the one that looks like the apiserver's]
    #[arg(long, value_name = "NAME")]
    proxy: Option<String>,
    /// The vrrp_instance to import, by its name or its VIP [default: the one that serves the proxy]
    #[arg(long, value_name = "NAME")]
    instance: Option<String>,
    /// The value of a variable that the files use. Repeat it for each
    #[arg(long, value_name = "NAME=VALUE", value_parser = variable)]
    env: Vec<(String, String)>,
    /// The virtual IP, in place of the files'
    #[arg(long, value_name = "ADDRESS", value_delimiter = ',')]
    vip: Vec<Vip>,
    /// The port that clients connect to, in place of the files'
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    port: Option<u16>,
    /// As JSON, prints the settings, the file's text, the warnings and the later changes together
    #[arg(short, long, value_enum, default_value_t = Output::Text)]
    output: Output,
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.split_once('=');
    let (name, value) = parts.ok_or("write NAME=VALUE, as in API_PORT=8443")?;
    Ok((name.to_owned(), value.to_owned()))
}

pub(super) fn run(_: &super::Global, args: Args) -> anyhow::Result<ExitCode> {
    let options = Options {
        nodes: args.node,
        vips: args.vip,
        port: args.port,
        proxy: args.proxy,
        instance: args.instance,
        variables: args.env.into_iter().collect(),
    };
    let imported = match import::import_files(&args.files, &options) {
        Ok(imported) => imported,
        Err(refusal) => {
            report(&refusal.warnings, &[]);
            if args.output == Output::Json {
                print_json(&refusal)?;
            }
            return Err(refusal.into());
        }
    };
    super::init::protect_redirected_output();
    let yaml = format!("{HEADER}{}", imported.config.to_yaml());
    match args.output {
        Output::Text => print(&yaml)?,
        Output::Json => print_json(&json!({
            "config": imported.config.to_masked_json(),
            "yaml": yaml,
            "warnings": imported.warnings,
            "afterMigration": imported.after_migration,
        }))?,
    }
    report(&imported.warnings, &imported.after_migration);
    Ok(ExitCode::SUCCESS)
}

fn report(warnings: &[Warning], advice: &[Advice]) {
    let show = |warning: &Warning| match warning.breaks_migration {
        true => format!("DANGER: {warning}\n\n"),
        false => format!("warning: {warning}\n"),
    };
    let mut text: String = warnings.iter().map(show).collect();
    if !advice.is_empty() {
        text += "\nOnce every node runs kubeha-lb, these changes are worth making:\n";
        text.extend(advice.iter().map(|each| format!("  {each}\n")));
    }
    // A closed stderr must not lose the config that was printed.
    let _ = io::stderr().write_all(text.as_bytes());
}
