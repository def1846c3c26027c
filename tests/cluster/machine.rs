//! A node with its own files and processes, in a user namespace that maps to unprivileged ids:
//! a kubelet would otherwise change the real machine's sysctls and cgroups.

use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use kubeha_lb::model::Status;
use lab::{Host, Lab, Output, Process, eventually, program};

/// Who root is outside.
pub const FIRST_ID: u32 = 200_000;
/// Ends a command that hangs. kubeadm gives up by itself well before.
const COMMAND_LIMIT: &str = "900";

pub struct Machine {
    /// The machine's port on the switch, whose interface has moved inside.
    pub port: Host,
    site: PathBuf,
    init: Process,
    _user_namespace: Process,
}

impl Machine {
    pub fn boot(lab: &Lab, site: &Path, name: &str, number: u8) -> Self {
        let user_namespace = user_namespace();
        let mut command = Command::new(program("nsenter"));
        command.arg(format!("--user=/proc/{}/ns/user", user_namespace.pid()));
        command.args([
            "unshare",
            "--net",
            "--mount",
            "--uts",
            "--ipc",
            "--pid",
            "--mount-proc",
        ]);
        command.args(["--fork", "--kill-child", "boot", name]);
        let init = Process::spawn(name, with_environment(&mut command, site));
        init.wait_for_output("booted");

        let port = lab.host(name, number);
        port.ip(&format!("link set {} netns {}", lab::INTERFACE, init.pid()));
        let machine = Self {
            port,
            site: site.to_owned(),
            init,
            _user_namespace: user_namespace,
        };
        machine.sh(&format!(
            "ip link set lo up; ip address add {}/24 dev eth0; ip link set eth0 up",
            machine.address()
        ));
        eventually("containerd starts", || {
            machine.try_sh("ctr version").succeeded()
        });
        machine
    }

    pub fn name(&self) -> &str {
        self.port.name()
    }

    pub fn address(&self) -> IpAddr {
        self.port.address()
    }

    /// Runs a script as the node's root, and stops at its first error.
    pub fn try_sh(&self, script: &str) -> Output {
        let pid = self.init.pid();
        let mut command = Command::new(program("nsenter"));
        command.arg(format!("--target={pid}"));
        command.args(["--user", "--net", "--mount", "--uts", "--ipc"]);
        command.arg(format!("--pid=/proc/{pid}/ns/pid_for_children"));
        command.args(["timeout", COMMAND_LIMIT, "sh", "-ec", script]);
        let mut output = lab::run(with_environment(&mut command, &self.site));
        output.command = format!("on {}:\n{script}\n", self.name());
        output
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.try_sh(script).success()
    }

    pub fn holds_vip(&self) -> bool {
        !self
            .sh(&format!("ip address show to {}", lab::VIP))
            .is_empty()
    }

    pub fn status(&self) -> Status {
        serde_json::from_str(&self.sh("kubeha-lb status --output json")).unwrap()
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs = self.try_sh(
                "cd /var/log; tail -n 40 pods/*kubeha-lb*/*/*.log || true
                 tail -n 12 kubelet.log containerd.log pods/*etcd*/*/* pods/*apiserver*/*/* | cut -c -400",
            );
            eprintln!("---- logs of {}\n{}", self.name(), logs.stdout);
        }
    }
}

fn user_namespace() -> Process {
    let mut command = Command::new(program("unshare"));
    let holder = Process::spawn(
        "a user namespace",
        command.args(["--user", "sleep", "infinity"]),
    );
    let file = |name: &str| format!("/proc/{}/{name}", holder.pid());
    let ours = fs::read_link("/proc/self/ns/user").unwrap();
    eventually("the namespace is made", || {
        fs::read_link(file("ns/user")).unwrap() != ours
    });
    for map in ["uid_map", "gid_map"] {
        let written = fs::write(file(map), format!("0 {FIRST_ID} 65536"));
        written.expect("mapping a range of ids needs the machine's real root");
    }
    holder
}

fn with_environment<'a>(command: &'a mut Command, site: &Path) -> &'a mut Command {
    let path = format!(
        "/usr/local/bin:{}/bin:/usr/sbin:/usr/bin:/sbin:/bin",
        site.display()
    );
    command.env_clear().current_dir("/");
    command
        .env("PATH", path)
        .env("HOME", "/root")
        .env("SITE", site)
}
