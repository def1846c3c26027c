//! `kubeha-lb render-manifest`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::ensure;

use super::{Global, print};
use crate::bootstrap::pod::{Executable, Image, ImageName, Manifest, PodOptions};
use crate::bootstrap::{ConfigFile, Root};
use crate::config;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The image to run [default: the one that `kubeha-lb image` makes of this binary]
    #[arg(long, value_name = "NAME")]
    image: Option<ImageName>,
    /// Where the config will be on the node
    #[arg(long, value_name = "FILE", default_value = config::DEFAULT_PATH)]
    node_config: PathBuf,
    /// The node's name in the config [default: the daemon finds it by its addresses]
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
}

pub(super) fn run(global: &Global, args: Args) -> anyhow::Result<ExitCode> {
    ensure!(
        args.node_config.is_absolute(),
        "--node-config is a path on the node; start it with /"
    );
    global.load()?;
    let mut config = ConfigFile::read(&global.config)?.config;
    config.anchor_paths(&args.node_config.with_file_name(""));
    let image = match args.image {
        Some(name) => name,
        None => Image::of(&Executable::current()?)?.content_name(),
    };
    let options = PodOptions {
        image: &image,
        config_path: &args.node_config,
        node: args.node.as_deref(),
        root: &Root::host(),
    };
    let manifest = Manifest::new(&config, &options)?;
    for warning in &manifest.warnings {
        eprintln!("warning: {warning}");
    }
    print(&manifest.yaml)?;
    Ok(ExitCode::SUCCESS)
}
