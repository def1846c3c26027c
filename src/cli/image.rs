//! `kubeha-lb image`

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};

use super::{Global, print};
use crate::bootstrap::install::write_whole;
use crate::bootstrap::pod::{Executable, Image, ImageName};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Where to write the archive; the image's name is then printed [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The image's name [default: localhost/kubeha-lb, tagged by content and by version]
    #[arg(long, value_name = "NAME")]
    tag: Vec<ImageName>,
    /// Another build of kubeha-lb, such as one for arm64 [default: this binary]
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

pub(super) fn run(_: &Global, args: Args) -> anyhow::Result<ExitCode> {
    let file = args.output.filter(|path| path != Path::new("-"));
    ensure!(
        file.is_some() || !io::stdout().is_terminal(),
        "the archive is binary; pass --output FILE, or pipe it to `ctr -n k8s.io images import -`"
    );
    let program = match &args.binary {
        Some(path) => Executable::read(path)?,
        None => Executable::current()?,
    };
    let image = Image::of(&program)?;
    let names = match args.tag.is_empty() {
        true => vec![image.content_name(), ImageName::of_release()],
        false => args.tag,
    };
    let archive = image.archive(&names);
    match file {
        Some(path) => {
            write_whole(&path, archive)?;
            print(names[0].as_str())?;
        }
        None => {
            let mut stdout = io::stdout();
            let written = stdout.write_all(&archive).and_then(|()| stdout.flush());
            written.context("cannot write to standard output")?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
