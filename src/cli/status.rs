//! `kubeha-lb status`

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::bail;
use serde::{Serialize, Serializer};

use super::diagnosis::Diagnosis;
use super::remote::{POLL_INTERVAL, Remote};
use super::terminal::{self, Styler};
use super::{Global, Output, print, print_json};
use crate::admin::control::{Client, ClientError};
use crate::admin::overview::Overview;
use crate::admin::verdict::{Holder, Judged, Judgement, Verdict};
use crate::clock::seconds_since_1970;
use crate::config::Period;
use crate::model::{BackendStatus, Status};
use crate::text::printable;

const WATCH_INTERVAL: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("wait").args(["wait_healthy", "wait_ready", "wait_vip"]).multiple(true))]
pub struct Args {
    /// Shows the status anew each second; as JSON, one object on each line
    #[arg(short, long, conflicts_with = "wait")]
    watch: bool,
    /// Waits until the verdict is Healthy, as before going on to the next node
    #[arg(long)]
    wait_healthy: bool,
    /// Waits until the daemon runs, a node holds the VIP and a backend is usable
    #[arg(long)]
    wait_ready: bool,
    /// Waits until the daemon runs and a node holds the VIP, as `kubeadm init` needs
    #[arg(long)]
    wait_vip: bool,
    /// The longest to wait
    #[arg(long, value_name = "TIME", default_value = "2m", requires = "wait")]
    timeout: Period,
    #[command(flatten)]
    remote: Remote,
}

pub(super) fn run(global: &Global, args: Args) -> anyhow::Result<ExitCode> {
    let client = args.remote.client(global)?;
    if args.watch {
        return watch(global, &client, args.remote.output);
    }
    let is_waiting = args.wait_healthy || args.wait_ready || args.wait_vip;
    let lack = |status: &Status| match args.wait_healthy {
        true => lack_of_health(status),
        false => lack(status, args.wait_ready)
            .filter(|_| is_waiting)
            .map(str::to_owned),
    };
    let goal = if args.wait_healthy {
        "healthy"
    } else {
        "ready"
    };
    let deadline = Instant::now() + args.timeout.0;
    let mut answer = client.status();
    while is_waiting && Instant::now() < deadline {
        match &answer {
            Ok(status) if lack(status).is_none() => break,
            Err(ClientError::Forbidden(_)) => break,
            _ => std::thread::sleep(POLL_INTERVAL),
        }
        answer = client.status();
    }
    let shown = Shown::of(global, answer);
    match args.remote.output {
        Output::Text => print(&shown.text())?,
        Output::Json => print_json(&shown)?,
    }
    match shown {
        Shown::Status(status) => match lack(&status) {
            Some(lack) => bail!("not {goal} after {}: {lack}", args.timeout),
            None => Ok(ExitCode::SUCCESS),
        },
        Shown::Diagnosis(diagnosis) => bail!(diagnosis.error),
    }
}

/// What a wait is still waiting for.
fn lack(status: &Status, needs_backend: bool) -> Option<&'static str> {
    if !status.live {
        Some("the relay or the election is stuck; read the daemon's log")
    } else if Holder::of(status) == Some(Holder::Nobody) {
        Some("no known node holds the VIP; the status above says why")
    } else if needs_backend && !status.backends.iter().any(BackendStatus::is_usable) {
        Some("no backend is usable; the status above says why")
    } else {
        None
    }
}

fn lack_of_health(status: &Status) -> Option<String> {
    let Judgement { verdict, summary } = Judgement::of(status, seconds_since_1970());
    (verdict != Verdict::Healthy).then(|| printable(&summary))
}

fn with_verdict<S: Serializer>(status: &Status, serializer: S) -> Result<S::Ok, S::Error> {
    Judged::of(status, seconds_since_1970()).serialize(serializer)
}

#[derive(Serialize)]
#[serde(untagged)]
enum Shown {
    Status(#[serde(serialize_with = "with_verdict")] Box<Status>),
    Diagnosis(Diagnosis),
}

impl Shown {
    fn of(global: &Global, answer: Result<Status, ClientError>) -> Self {
        match answer {
            Ok(status) => Self::Status(Box::new(status)),
            Err(error) => Self::Diagnosis(Diagnosis::make(global, &error)),
        }
    }

    fn text(&self) -> String {
        let styler = Styler::for_stdout();
        match self {
            Self::Status(status) => {
                terminal::render(&Overview::of(status, seconds_since_1970()), styler)
            }
            Self::Diagnosis(diagnosis) => diagnosis.render(styler),
        }
    }
}

/// Goes on while the daemon is away, and ends when the reader leaves.
fn watch(global: &Global, client: &Client, output: Output) -> anyhow::Result<ExitCode> {
    loop {
        let shown = Shown::of(global, client.status());
        let frame = match output {
            Output::Json => serde_json::to_string(&shown)? + "\n",
            Output::Text if io::stdout().is_terminal() => format!("{CLEAR_SCREEN}{}", shown.text()),
            Output::Text => shown.text() + "\n",
        };
        match io::stdout().write_all(frame.as_bytes()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                return Ok(ExitCode::SUCCESS);
            }
            result => result?,
        }
        std::thread::sleep(WATCH_INTERVAL);
    }
}
