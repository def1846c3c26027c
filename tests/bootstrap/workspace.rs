//! A directory with a config, and a host with no network to run commands on.

use std::path::{Path, PathBuf};
use std::process::Command;

use lab::{Host, Lab, Output};
use serde_json::Value as Json;

pub const THREE_NODES: &str = "apiVersion: kubeha-lb/v1
vip: 192.0.2.100
nodes:
  - {name: cp1, address: 192.0.2.11}
  - {name: cp2, address: 192.0.2.12}
  - {name: cp3, address: 192.0.2.13}
";
pub const TOKEN: &str = "abcdef.0123456789abcdef";
pub const KEY: &str = "00112233445566778899aabbccddeeff00112233445566778899aabbccddeeff";

pub struct Workspace {
    pub host: Host,
}

impl Workspace {
    /// `THREE_NODES` and then `settings`.
    pub fn with(settings: &str) -> Self {
        Self::of(&format!("{THREE_NODES}{settings}"))
    }

    pub fn of(config: &str) -> Self {
        let workspace = Self {
            host: Lab::new().unplugged_host("workstation", 11),
        };
        workspace.write("config.yaml", config);
        workspace
    }

    pub fn directory(&self) -> &Path {
        self.host.lab().scratch().path()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        self.host.lab().scratch().write(name, contents)
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.directory().join(name)).unwrap()
    }

    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = self.host.command(program);
        command
            .current_dir(self.directory())
            .env("KUBEHA_LB_CONFIG", "config.yaml");
        command
    }

    /// Runs kubeha-lb with these words.
    pub fn run(&self, arguments: &str) -> Output {
        lab::run(
            self.command(lab::binary())
                .args(arguments.split_whitespace()),
        )
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Json {
        serde_json::from_str(&self.run(&format!("{arguments} --output json")).success()).unwrap()
    }

    #[track_caller]
    pub fn documents(&self, arguments: &str) -> Vec<Json> {
        documents(&self.run(arguments).success())
    }

    /// The message of a command that must exit 1 with no result.
    #[track_caller]
    pub fn refusal(&self, arguments: &str) -> String {
        let output = self.run(arguments);
        assert_eq!((output.code, &*output.stdout), (Some(1), ""), "{output:#?}");
        output.stderr
    }
}

pub fn documents(yaml: &str) -> Vec<Json> {
    let parse = |document| kubeha_lb::yaml::parse_typed(document).unwrap();
    yaml.split("\n---\n").map(parse).collect()
}

/// The options that a join needs, with a made-up CA hash.
pub fn join_options() -> String {
    format!("--token {TOKEN} --ca-cert-hash sha256:{KEY}")
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}
