//! `kubeha-lb man`: one page for every command, so that there is one file to install.

use std::io::{self, Write};
use std::process::ExitCode;

use clap::CommandFactory;
use clap_mangen::Man;

use super::{Cli, Global, print};

const CLOSING_SECTIONS: &str = r#".SH "EXIT STATUS"
0 on success, 1 on a failure, 2 on bad usage.
.SH SIGNALS
.TP
.B SIGHUP
Reloads the config, as saving the file does.
.TP
.BR SIGTERM ", " SIGINT
Hands the VIP to another node, and stops.
.SH FILES
.TP
.I /etc/kubeha\-lb/config.yaml
The config, the same on every node.
.TP
.I /run/kubeha\-lb/admin.sock
The control socket.
"#;

#[derive(Debug, clap::Args)]
pub struct Args {}

pub(super) fn run(_: &Global, _: Args) -> anyhow::Result<ExitCode> {
    let cli = Cli::command().disable_help_subcommand(true);
    let mut page = roff(
        &cli,
        &[
            Man::render_title,
            Man::render_name_section,
            Man::render_synopsis_section,
            Man::render_options_section,
        ],
    )?;
    page += ".SH COMMANDS\n";
    for command in cli
        .get_subcommands()
        .filter(|command| !command.is_hide_set())
    {
        let name = command.get_name();
        let command = command
            .clone()
            .bin_name(format!("kubeha-lb {name}"))
            .disable_help_flag(true);
        let sections = roff(
            &command,
            &[
                Man::render_synopsis_section,
                Man::render_description_section,
                Man::render_options_section,
            ],
        )?;
        page += &format!(".SS {name}\n");
        for line in sections.lines().filter(|line| *line != ".SH OPTIONS") {
            page += if line.starts_with(".SH ") {
                ".PP"
            } else {
                line
            };
            page.push('\n');
        }
    }
    print(&(page + CLOSING_SECTIONS))?;
    Ok(ExitCode::SUCCESS)
}

type Section = fn(&Man, &mut dyn Write) -> io::Result<()>;

fn roff(command: &clap::Command, sections: &[Section]) -> anyhow::Result<String> {
    let (man, mut text) = (Man::new(command.clone()), Vec::new());
    for render in sections {
        render(&man, &mut text)?;
    }
    Ok(String::from_utf8(text)?)
}
