//! Runs preflight on cp1, with the files of a well-prepared host under `--root`.

use std::path::PathBuf;
use std::process::Command;

use lab::{Cluster, Node, Scratch};
use serde_json::Value;

const PREPARED: [(&str, &str); 9] = [
    ("proc/sys/kernel/osrelease", "6.1.0-18-amd64"),
    ("proc/sys/net/ipv4/ip_forward", "1"),
    ("proc/sys/net/ipv6/conf/all/forwarding", "1"),
    ("proc/sys/net/bridge/bridge-nf-call-iptables", "1"),
    ("proc/sys/net/bridge/bridge-nf-call-ip6tables", "1"),
    ("proc/swaps", "Filename\tType\tSize\tUsed\tPriority"),
    (
        "etc/fstab",
        "/dev/sda1 / ext4 defaults 0 1\n#/swap.img none swap sw 0 0",
    ),
    ("sys/fs/selinux/enforce", "0"),
    ("sys/class/dmi/id/sys_vendor", "VMware, Inc."),
];

pub struct Preflight<'a> {
    node: &'a Node,
    root: Scratch,
    pub command: Command,
}

impl<'a> Preflight<'a> {
    pub fn on(cluster: &'a Cluster) -> Self {
        Self::on_node(&cluster.nodes[0])
    }

    pub fn on_node(node: &'a Node) -> Self {
        let mut command = node.command(&["preflight"]);
        command.env_clear();
        let root = Scratch::new();
        let bare = Self {
            node,
            root,
            command,
        };
        PREPARED
            .iter()
            .fold(bare, |it, (path, text)| it.file(path, text))
    }

    pub fn file(self, path: &str, text: &str) -> Self {
        self.root.write(path, format!("{text}\n"));
        self
    }

    pub fn without(self, path: &str) -> Self {
        std::fs::remove_file(self.root.path().join(path)).unwrap();
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.command.env(name, value);
        self
    }

    /// Runs it under another program, such as `setpriv`.
    pub fn under(mut self, program: &str, arguments: &[&str]) -> Self {
        let mut outer = self.node.host.command(program);
        outer.env_clear().args(arguments).arg(lab::binary());
        outer
            .arg("--config")
            .arg(self.node.config_path())
            .arg("preflight");
        self.command = outer;
        self
    }

    pub fn root(&self) -> PathBuf {
        self.root.path().into()
    }

    pub fn run(mut self) -> Findings {
        let root = self.root();
        Findings::of(self.command.arg("--root").arg(root))
    }
}

#[derive(Debug)]
pub struct Findings(pub Vec<Value>);

impl Findings {
    /// Also checks what holds for every report: each finding has a fix, and only errors exit 1.
    pub fn of(command: &mut Command) -> Self {
        let output = lab::run(command.args(["--output", "json"]));
        let report: Value =
            serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
        let findings = report["findings"].as_array().unwrap().clone();
        assert!(
            findings
                .iter()
                .all(|it| it["fix"].as_str().unwrap().len() > 5)
        );
        let errors = findings
            .iter()
            .filter(|it| it["severity"] == "error")
            .count();
        assert_eq!(report["errors"], errors);
        assert_eq!(output.code, Some(i32::from(errors > 0)), "{output:?}");
        Self(findings)
    }

    #[track_caller]
    pub fn none(&self) {
        assert!(self.0.is_empty(), "{self:#?}");
    }

    /// Exactly one finding, written as `error[port]`, whose cause and fix have all of `words`.
    #[track_caller]
    pub fn only(&self, label: &str, words: &[&str]) {
        assert_eq!(self.0.len(), 1, "{self:#?}");
        self.has(label, words);
    }

    #[track_caller]
    pub fn has(&self, label: &str, words: &[&str]) {
        let is_found = self.0.iter().any(|finding| {
            let [severity, check, cause, fix] =
                ["severity", "check", "cause", "fix"].map(|key| finding[key].as_str().unwrap());
            format!("{severity}[{check}]") == label
                && words
                    .iter()
                    .all(|word| cause.contains(word) || fix.contains(word))
        });
        assert!(is_found, "no {label} with {words:?} in {self:#?}");
    }
}

/// Hosts with apiservers, and no kubeha-lb running.
pub fn hosts(count: u8) -> Cluster {
    Cluster::builder(count).build()
}

/// A node without a VIP, where preflight has no link to listen on and so is quick.
pub fn balancer_only() -> Cluster {
    Cluster::builder(1).yaml("vip: null").build()
}
