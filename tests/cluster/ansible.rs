//! The real `ansible-playbook`, with the role in deploy/ansible. A script stands in for ssh.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::PathBuf;
use std::time::Instant;

use lab::Output;
use serde_json::{Map, Value as Json, json};

use super::machine::Machine;
use super::release_files::in_checkout;
use super::site::Site;

pub struct Ansible<'a> {
    site: &'a Site,
    hosts: Map<String, Json>,
}

pub struct Run(pub Output);

impl<'a> Ansible<'a> {
    pub fn new(site: &'a Site) -> Self {
        let hosts = Map::new();
        Self { site, hosts }
    }

    pub fn add(&mut self, master: &Machine, source: &str) {
        let variables = json!({
            "kubeha_lb_source": source,
            "ansible_ssh_executable": self.ssh_to(master),
            "ansible_ssh_transfer_method": "piped",
            "ansible_pipelining": true,
            "ansible_python_interpreter": "/usr/bin/python3",
            "ansible_become": false,
        });
        self.hosts.insert(master.name().into(), variables);
    }

    /// ssh's last argument is the command.
    fn ssh_to(&self, master: &Machine) -> PathBuf {
        let enter = master.enter();
        let text = |word: &OsStr| word.display().to_string();
        let variable =
            |(name, value): (_, Option<_>)| format!("{}={}", text(name), text(value.unwrap()));
        let words = enter
            .get_envs()
            .map(variable)
            .chain([text(enter.get_program())]);
        let words = Vec::from_iter(words.chain(enter.get_args().map(text))).join(" ");
        let script = format!("#!/bin/bash\nexec env -i {words} sh -c \"${{@: -1}}\"");
        self.site
            .lab
            .scratch()
            .script(&format!("ssh-{}", master.name()), &script)
    }

    /// It is as talkative as a run can be, so that a secret would show.
    pub fn play(&self, arguments: &str) -> Run {
        let scratch = self.site.lab.scratch();
        let inventory = json!({"masters": {"hosts": self.hosts}}).to_string();
        let mut command = self.site.client.command("ansible-playbook");
        command.env("HOME", scratch.path()).env("LC_ALL", "C.UTF-8");
        command.arg(in_checkout("deploy/ansible/playbook.yaml"));
        command.args(["-vvv", "--diff", "--inventory"]);
        command.arg(scratch.write("inventory.json", inventory));
        let started = Instant::now();
        let output = lab::run(command.args(arguments.split_whitespace()));
        eprintln!("{:.0?} for ansible-playbook {arguments}", started.elapsed());
        Run(output)
    }
}

impl Run {
    pub fn says(&self, text: &str) -> bool {
        self.0.stdout.contains(text) || self.0.stderr.contains(text)
    }

    /// For each host of a run that must have succeeded, whether a task changed it.
    #[track_caller]
    pub fn changes(self) -> Vec<bool> {
        let stdout = self.0.success();
        let recap = stdout.rsplit_once("PLAY RECAP").unwrap().1.lines();
        let hosts = recap.filter_map(|line| line.split_once(" : "));
        let hosts = BTreeMap::from_iter(hosts).into_values();
        hosts.map(|counts| !counts.contains("changed=0 ")).collect()
    }
}
