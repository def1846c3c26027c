//! Runs `notify.command` on each change of role, one run at a time and in order.

use std::io;
use std::pin::pin;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStderr, Command};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::warn;

use crate::config::Config;
use crate::model::{Alarm, AlarmKind, Role};

/// The time that a run has left once the role has changed again, so that a hung run for the old
/// role can't hold up the new one's.
const SUPERSEDED_GRACE: Duration = Duration::from_secs(2);
const QUOTED_BYTES: u64 = 300;

pub(super) struct Notifier {
    changes: mpsc::UnboundedSender<Change>,
    record: watch::Receiver<Record>,
    runner: JoinHandle<()>,
}

struct Change {
    role: Role,
    interface: String,
}

#[derive(Default)]
struct Record {
    failures: u64,
    last_failure: Option<String>,
}

impl Notifier {
    pub fn start(node: String, configs: watch::Receiver<Arc<Config>>) -> Self {
        let (changes, queue) = mpsc::unbounded_channel();
        let (recorder, record) = watch::channel(Record::default());
        let runner = tokio::spawn(run_each(queue, node, configs, recorder));
        Self {
            changes,
            record,
            runner,
        }
    }

    pub fn notify(&self, role: Role, interface: &str) {
        let _ = self.changes.send(Change {
            role,
            interface: interface.to_owned(),
        });
    }

    /// Waits for the last run, which has its own time limit.
    pub async fn finish(self) {
        drop(self.changes);
        let _ = self.runner.await;
    }

    pub fn failures(&self) -> u64 {
        self.record.borrow().failures
    }

    pub fn alarm(&self) -> Option<Alarm> {
        let message = self.record.borrow().last_failure.clone()?;
        Some(Alarm {
            kind: AlarmKind::NotifyFailed,
            message,
        })
    }
}

async fn run_each(
    mut queue: mpsc::UnboundedReceiver<Change>,
    node: String,
    configs: watch::Receiver<Arc<Config>>,
    recorder: watch::Sender<Record>,
) {
    let mut next = queue.recv().await;
    while let Some(change) = next.take() {
        let config = configs.borrow().clone();
        // Of the changes that come during a run, only the last still matters.
        let superseded = async {
            next = queue.recv().await;
            if next.is_none() {
                return std::future::pending().await;
            }
            sleep(SUPERSEDED_GRACE).await;
        };
        let failure = run(&config, &node, &change, superseded)
            .await
            .err()
            .map(|cause| format!("`notify.command` for the role {} {cause}", change.role));
        failure.iter().for_each(|message| warn!("{message}"));
        recorder.send_modify(|record| {
            record.failures += u64::from(failure.is_some());
            record.last_failure = failure;
        });
        next = std::iter::from_fn(|| queue.try_recv().ok()).last().or(next);
        if next.is_none() {
            next = queue.recv().await;
        }
    }
}

/// The error completes a sentence about the command.
async fn run(
    config: &Config,
    node: &str,
    change: &Change,
    superseded: impl Future<Output = ()>,
) -> Result<(), String> {
    let Some((program, arguments)) = config.notify.command.split_first() else {
        return Ok(());
    };
    let vips: Vec<String> = config.vip.iter().map(|vip| vip.ip.to_string()).collect();
    let mut command = Command::new(program);
    command
        .args(arguments)
        .env("KUBEHA_ROLE", change.role.to_string())
        .env("KUBEHA_NODE", node)
        .env("KUBEHA_VIP", vips.join(" "))
        .env("KUBEHA_INTERFACE", &change.interface)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .process_group(0)
        .kill_on_drop(true);
    let (limit, mut superseded) = (config.notify.timeout, pin!(superseded));
    let deadline = Instant::now() + limit.0;
    let started = tokio::select! {
        started = start(command) => started,
        () = sleep_until(deadline) => return Err(format!("did not start within {limit}; look for a hung mount under {program}")),
        () = &mut superseded => return Err(format!("had not started when the role changed again; look for a hung mount under {program}")),
    };
    let mut child = started.map_err(|error| format!("could not start {program}: {error}; in the static pod, it must be a static program that is mounted"))?;
    let group = child.id().and_then(|id| Pid::from_raw(id as i32));
    let (mut stderr, mut said) = (child.stderr.take(), Vec::new());
    let cause = tokio::select! {
        biased;
        () = listen(&mut stderr, &mut said) => unreachable!("listening never ends"),
        status = child.wait() => match status {
            Ok(status) if status.success() => return Ok(()),
            Ok(status) => return Err(failure(program, status, &said)),
            Err(error) => format!("could not be waited for: {error}"),
        },
        () = sleep_until(deadline) => format!("was killed after {limit}; make it faster, or raise `notify.timeout`"),
        () = superseded => "was killed, because the role had changed again; make it faster".to_owned(),
    };
    if let Some(group) = group {
        let _ = kill_process_group(group, Signal::KILL);
    }
    Err(cause)
}

/// Starting a program blocks until its file has been read. One that starts too late is killed.
async fn start(mut command: Command) -> io::Result<Child> {
    let runtime = Handle::current();
    let started = crate::runtime::aside("notify", move || {
        let _entered = runtime.enter();
        command.spawn()
    });
    (started.await).map_err(|_| io::Error::other("no thread could be started"))?
}

fn failure(program: &str, status: ExitStatus, said: &[u8]) -> String {
    match String::from_utf8_lossy(said).trim() {
        "" => format!("failed: {program} ended with {status}; run it by hand to see why"),
        said => format!("failed: {program} ended with {status}, saying: {said}"),
    }
}

/// Keeps the start of what the program says, and drains the rest so that it never blocks.
async fn listen(stderr: &mut Option<ChildStderr>, said: &mut Vec<u8>) {
    if let Some(stderr) = stderr {
        let _ = stderr.take(QUOTED_BYTES).read_to_end(said).await;
        let _ = tokio::io::copy(stderr, &mut tokio::io::sink()).await;
    }
    std::future::pending().await
}
