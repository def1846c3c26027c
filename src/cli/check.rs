//! `kubeha-lb check`

use std::process::ExitCode;

use super::{Global, Output, print, print_json};
use crate::config::{Config, Report};
use crate::model::Forwarding;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// As JSON, prints the config with defaults filled in and secrets masked
    #[arg(short, long, value_enum, default_value_t = Output::Text)]
    output: Output,
}

pub(super) fn run(global: &Global, args: Args) -> anyhow::Result<ExitCode> {
    match (global.load(), args.output) {
        (Ok(config), Output::Json) => print_json(&config.to_masked_json())?,
        (Ok(config), Output::Text) => {
            print(&format!(
                "{} is valid: {}",
                global.config.display(),
                summary(&config)
            ))?;
        }
        (Err(error), output) => {
            if let (Some(report), Output::Json) = (error.downcast_ref::<Report>(), output) {
                print_json(report)?;
            }
            return Err(error);
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn summary(config: &Config) -> String {
    let vips: Vec<String> = config.vip.iter().map(ToString::to_string).collect();
    let vip = match vips.is_empty() {
        true => "no VIP (balancer only)".to_owned(),
        false => format!("VIP {}", vips.join(" and ")),
    };
    let nodes = match config.nodes.is_auto() {
        true => "auto".to_owned(),
        false => config.nodes.len().to_string(),
    };
    let backends = match config.awaits_backends() {
        true => "every node".to_owned(),
        false => config.backends.len().to_string(),
    };
    let forwarding = match (config.forwarding, config.relay_requirement()) {
        (Forwarding::Relay, _) => "",
        (Forwarding::Direct, None) => ", forwarding: direct",
        (Forwarding::Direct, Some(_)) => ", forwarding: relay, which a setting forces",
    };
    format!(
        "{vip}, port {}, nodes: {nodes}, backends: {backends}{forwarding}",
        config.port
    )
}
