//! A node with its own files and processes, in a user namespace that maps to unprivileged ids:
//! a kubelet would otherwise change the real machine's sysctls and cgroups.

use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use kubeha_lb::model::Status;
use lab::{Host, Lab, Output, Process, eventually, program};

/// For what takes Kubernetes seconds on a quiet machine.
pub const PATIENCE: Duration = Duration::from_secs(240);
/// Who root is outside.
pub const FIRST_ID: u32 = 200_000;
/// Ends a command that hangs. kubeadm gives up by itself well before.
const COMMAND_LIMIT: &str = "900";

/// Whose network namespace a machine runs in.
#[derive(Clone, Copy)]
pub enum Network {
    /// Its root owns it, as a real host's does.
    Own,
    /// That of its `port`. Its root can use it, and only the test can change it.
    Lab,
}

pub struct Machine {
    /// The machine's port on the switch. With a network of its own, the interface has moved inside.
    pub port: Host,
    site: PathBuf,
    init: Process,
    _user_namespace: Process,
}

impl Machine {
    pub fn boot(lab: &Lab, site: &Path, name: &str, number: u8, network: Network) -> Self {
        let user_namespace = user_namespace();
        let port = lab.host(name, number);
        let mut command = port.command("nsenter");
        command.arg(format!("--user=/proc/{}/ns/user", user_namespace.pid()));
        command.args(["unshare", "--mount", "--uts", "--ipc", "--pid"]);
        command.args(["--mount-proc", "--fork", "--kill-child"]);
        match network {
            Network::Own => command.args(["--net", "boot", name, "own"]),
            Network::Lab => command.args(["boot", name, "lab"]),
        };
        let init = Process::spawn(name, with_environment(&mut command, site));
        init.wait_for_output("booted");

        let machine = Self {
            port,
            site: site.to_owned(),
            init,
            _user_namespace: user_namespace,
        };
        match network {
            Network::Own => machine.take_the_interface(),
            Network::Lab => machine.port.sysctl("ipv4/ip_forward", "1"),
        }
        eventually("containerd starts", || {
            machine.try_sh("ctr version").succeeded()
        });
        machine
    }

    fn take_the_interface(&self) {
        let (interface, pid) = (lab::INTERFACE, self.init.pid());
        self.port.ip(&format!("link set {interface} netns {pid}"));
        self.sh(&format!(
            "ip link set lo up; ip address add {}/24 dev eth0; ip link set eth0 up",
            self.address()
        ));
    }

    /// Ends it with no word to the network, and deletes its disk.
    pub fn destroy(self) {
        self.sh("ip link delete eth0");
        let home = self.site.join("nodes").join(self.name());
        drop(self);
        // Its processes may still be writing their last lines.
        eventually("its files are gone", || fs::remove_dir_all(&home).is_ok());
    }

    pub fn name(&self) -> &str {
        self.port.name()
    }

    pub fn address(&self) -> IpAddr {
        self.port.address()
    }

    /// Runs a script as the node's root, and stops at its first error.
    pub fn try_sh(&self, script: &str) -> Output {
        let mut command = self.enter();
        command.args(["timeout", COMMAND_LIMIT, "sh", "-ec", script]);
        let mut output = lab::run(&mut command);
        output.command = format!("on {}:\n{script}\n", self.name());
        output
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.try_sh(script).success()
    }

    /// Starts a command as the node's root. Spaces part its words.
    pub fn spawn(&self, command: &str) -> Process {
        let label = format!("{command} on {}", self.name());
        Process::spawn(&label, self.enter().args(command.split(' ')))
    }

    pub fn enter(&self) -> Command {
        let pid = self.init.pid();
        let mut command = Command::new(program("nsenter"));
        command.arg(format!("--target={pid}"));
        command.args(["--user", "--net", "--mount", "--uts", "--ipc"]);
        command.arg(format!("--pid=/proc/{pid}/ns/pid_for_children"));
        with_environment(&mut command, &self.site);
        command
    }

    pub fn holds_vip(&self) -> bool {
        !self
            .sh(&format!("ip address show to {}", lab::VIP))
            .is_empty()
    }

    pub fn status(&self) -> Status {
        serde_json::from_str(&self.sh("kubeha-lb status --output json")).unwrap()
    }

    /// Some kernels let no user namespace rewrite a packet's headers, as direct forwarding does.
    pub fn may_rewrite_packets(&self) -> bool {
        let rule = "add table ip t; add chain ip t c; add rule ip t c ip ttl set 3";
        let output = self.try_sh(&format!("unshare --net nft '{rule}'"));
        let is_refused = output.stderr.contains("Operation not permitted");
        assert!(output.succeeded() || is_refused, "{output:#?}");
        !is_refused
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs = self.try_sh(
                "cd /var/log; tail -n 40 pods/*kubeha-lb*/*/*.log || true
                 tail -n 12 kubelet.log containerd.log pods/default*/*/* pods/*etcd*/*/* pods/*apiserver*/*/* | cut -c -400",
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
