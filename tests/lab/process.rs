//! Processes and temporary files that end with the test, however the test ends.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Mutex;
use std::thread;

use rustix::fs::{OFlags, fcntl_setfl};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use super::{eventually, wait_for};

const LINES_SHOWN_ON_FAILURE: usize = 80;

/// A shell that cleans up once its standard input closes. The kernel closes it even when this
/// process is killed, which no destructor would survive.
pub(super) struct Janitor(Child);

impl Janitor {
    /// `shell` is `sh`, or a command that ends by running it. `argument` becomes `$0`.
    pub(super) fn start(mut shell: Command, cleanup: &str, argument: &Path) -> Option<Self> {
        let script = format!("echo ready; exec >/dev/null 2>&1; read _; {cleanup}");
        shell.arg("-c").arg(script).arg(argument);
        let child = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut janitor = Self(child.ok()?);
        let greeting = BufReader::new(janitor.0.stdout.take()?).lines().next();
        greeting.map(|_| janitor)
    }

    pub(super) fn pid(&self) -> u32 {
        self.0.id()
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        // `wait` closes standard input first.
        let _ = self.0.wait();
    }
}

fn shell_in_group(group: i32) -> Command {
    let mut shell = Command::new("/bin/sh");
    shell.process_group(group);
    shell
}

/// A temporary directory.
pub struct Scratch {
    path: PathBuf,
    _janitor: Janitor,
}

impl Scratch {
    pub fn new() -> Self {
        let directory = tempfile::Builder::new().prefix("kubeha-lab-").tempdir();
        let path = directory.expect("a temporary directory").keep();
        // After a kill, dying processes may still be writing here.
        let cleanup = r#"rm -rf -- "$0" || { sleep 1; rm -rf -- "$0"; }"#;
        let janitor = Janitor::start(shell_in_group(0), cleanup, &path).expect("sh starts");
        Self {
            path,
            _janitor: janitor,
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Replaces a file atomically, making its directories, and returns its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path.join(name);
        let directory = path.parent().expect("a path inside the directory");
        fs::create_dir_all(directory).expect("the directory is writable");
        let staged = tempfile::NamedTempFile::new_in(directory).expect("a temporary file");
        fs::write(&staged, contents).expect("the file is writable");
        staged.persist(&path).expect("a rename in one directory");
        path
    }

    /// Writes an executable file.
    pub fn script(&self, name: &str, text: &str) -> PathBuf {
        // A file that this process wrote may be open in a child that another thread has just
        // forked, and then can't be executed. A copy made by `install` never is.
        let (source, path) = (
            self.write(&format!("{name}.in"), text),
            self.path.join(name),
        );
        run(Command::new("install").arg(source).arg(&path)).success();
        path
    }
}

/// What a finished command left.
#[derive(Debug)]
pub struct Output {
    pub command: String,
    /// Absent if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn succeeded(&self) -> bool {
        self.code == Some(0)
    }

    /// Standard output, of a command that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert!(
            self.succeeded(),
            "{} exited with {:?}\n{}{}",
            self.command,
            self.code,
            self.stdout,
            self.stderr
        );
        self.stdout
    }
}

/// Runs a command to its end.
#[track_caller]
pub fn run(command: &mut Command) -> Output {
    let output = match command.output() {
        Ok(output) => output,
        Err(error) => panic!("cannot run {command:?}: {error}"),
    };
    Output {
        command: format!("{command:?}"),
        code: output.status.code(),
        stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
        stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
    }
}

/// A running command. Dropping it kills its process group; a failing test prints its output.
pub struct Process {
    label: String,
    pid: Pid,
    child: Mutex<Child>,
    log: File,
    /// A member of the group, which also keeps the group's id from being reused.
    _janitor: Janitor,
}

impl Process {
    #[track_caller]
    pub fn spawn(label: &str, command: &mut Command) -> Self {
        let log = tempfile::tempfile().expect("a temporary file");
        fcntl_setfl(&log, OFlags::APPEND).expect("a regular file can append");
        let sink = || log.try_clone().expect("a free descriptor");
        command.stdin(Stdio::null()).stdout(sink()).stderr(sink());
        let child = match command.process_group(0).spawn() {
            Ok(child) => child,
            Err(error) => panic!("cannot start {command:?}: {error}"),
        };
        let pid = Pid::from_child(&child);
        let shell = shell_in_group(pid.as_raw_nonzero().get());
        Self {
            label: label.to_owned(),
            pid,
            child: Mutex::new(child),
            log,
            _janitor: Janitor::start(shell, "kill -9 0", Path::new("janitor")).expect("sh starts"),
        }
    }

    pub fn pid(&self) -> u32 {
        self.pid.as_raw_nonzero().get().unsigned_abs()
    }

    #[track_caller]
    pub fn signal(&self, signal: Signal) {
        assert!(self.is_running(), "{} has already ended", self.label);
        kill_process(self.pid, signal).expect("our own child takes signals");
    }

    /// Signals its children too, as keepalived needs.
    pub fn signal_group(&self, signal: Signal) {
        let _ = kill_process_group(self.pid, signal);
    }

    pub fn exit_status(&self) -> Option<ExitStatus> {
        let mut child = self.child.lock().expect("no panic holds this lock");
        child.try_wait().expect("our own child can be waited for")
    }

    pub fn is_running(&self) -> bool {
        self.exit_status().is_none()
    }

    #[track_caller]
    pub fn wait(&self) -> ExitStatus {
        wait_for(&format!("{} ends", self.label), || self.exit_status())
    }

    /// Sends SIGTERM, and waits.
    #[track_caller]
    pub fn stop(&self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.wait()
    }

    /// Sends SIGKILL to it and its children, and waits.
    #[track_caller]
    pub fn kill(&self) {
        self.signal_group(Signal::KILL);
        self.wait();
    }

    /// Standard output and standard error so far.
    pub fn output(&self) -> String {
        let length = self.log.metadata().expect("an open file has a size").len();
        let mut bytes = vec![0; length as usize];
        let read = self.log.read_exact_at(&mut bytes, 0);
        read.expect("the log only grows");
        String::from_utf8_lossy(&bytes).into_owned()
    }

    #[track_caller]
    pub fn wait_for_output(&self, text: &str) {
        let what = format!("{} prints {text:?}", self.label);
        eventually(&what, || self.output().contains(text));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if thread::panicking() {
            let output = self.output();
            let lines: Vec<&str> = output.lines().collect();
            let tail = lines[lines.len().saturating_sub(LINES_SHOWN_ON_FAILURE)..].join("\n");
            let state = self.exit_status();
            let state = state.map_or("running".to_owned(), |status| status.to_string());
            eprintln!("---- {} ({state})\n{tail}", self.label);
        }
        self.signal_group(Signal::KILL);
        if let Ok(child) = self.child.get_mut() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}
