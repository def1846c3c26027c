//! A network of machines, what they share, and the running of a plan on them.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::Path;
use std::process::Command;
use std::sync::MutexGuard;
use std::time::{Duration, Instant};

use lab::{Host, KUBERNETES, Lab, Output, kubernetes_program};
use serde_json::{Value as Json, json};

use super::machine::{FIRST_ID, Machine};

/// For what takes Kubernetes seconds on a quiet machine.
pub const PATIENCE: Duration = Duration::from_secs(240);
pub const WORKER: &str = "worker1";

/// runc can set neither cgroups nor a low OOM score from a user namespace.
const CONTAINERD: &str = r#"version = 2
[plugins."io.containerd.grpc.v1.cri"]
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
"#;

pub struct Site {
    pub masters: Vec<Machine>,
    pub worker: Machine,
    /// A host outside the cluster.
    client: Host,
    pub version: String,
    pub etcd_version: String,
    lab: Lab,
    _turn: MutexGuard<'static, ()>,
}

impl Site {
    /// Masters `cp1`… at 192.0.2.11…, and a worker. They have a runtime and images, no more.
    pub fn new(masters: u8) -> Self {
        let turn = crate::take_turn();
        let lab = Lab::new();
        let client = lab.host("client", 50);
        let tool =
            |name, arguments: &[&str]| client.exec(kubernetes_program(KUBERNETES, name), arguments);
        let version = tool("kubeadm", &["version", "-o", "short"])
            .trim()
            .to_owned();
        let etcd_version = tool("etcd", &["--version"])
            .split_whitespace()
            .nth(2)
            .unwrap()
            .to_owned();
        let images = tool(
            "kubeadm",
            &["config", "images", "list", "--kubernetes-version", &version],
        );
        let mut images: Vec<String> = images.lines().map(String::from).collect();
        images.push(format!("registry.k8s.io/etcd:{etcd_version}"));

        let directory = lab.scratch().path();
        share_programs(directory);
        share_settings(
            directory,
            images.iter().find(|name| name.contains("/pause:")).unwrap(),
        );
        super::image::write(&directory.join("control-plane.tar"), &images);
        lab::run(Command::new("chmod").arg("-R").arg("a+rX").arg(directory)).success();
        fs::create_dir(directory.join("nodes")).unwrap();
        chown(directory.join("nodes"), Some(FIRST_ID), Some(FIRST_ID)).unwrap();

        let master = |number| {
            let machine = Machine::boot(&lab, directory, &format!("cp{number}"), 10 + number);
            machine.sh("ctr -n k8s.io images import $SITE/control-plane.tar");
            machine
        };
        Self {
            masters: (1..=masters).map(master).collect(),
            worker: Machine::boot(&lab, directory, WORKER, 21),
            client,
            version,
            etcd_version,
            lab,
            _turn: turn,
        }
    }

    /// Makes a file that every machine can read, and returns its path.
    pub fn share(&self, name: &str, text: &str) -> String {
        let path = self.lab.scratch().write(name, text);
        fs::set_permissions(&path, Permissions::from_mode(0o644)).unwrap();
        path.display().to_string()
    }

    /// A config made by `kubeha-lb init`, with `settings` added, and what a kubelet needs in a
    /// user namespace.
    pub fn config(&self, settings: &str, skipped_phases: &str) -> String {
        let node = |master: &Machine| format!(" --node {}={}", master.name(), master.address());
        let nodes: String = self.masters.iter().map(node).collect();
        let made = self.masters[0].sh(&format!("kubeha-lb init --vip {}{nodes}", lab::VIP));
        let etcd_version = &self.etcd_version;
        let text = format!(
            "{made}{settings}
kubeadm:
  podSubnet: 198.18.0.0/16
  serviceSubnet: 198.19.0.0/16
  cgroupDriver: cgroupfs
  etcd: {{local: {{imageTag: {etcd_version}}}}}
  ignorePreflightErrors: [SystemVerification, NumCPU]
  skipPhases: [{skipped_phases}]
  patchesDirectory: /etc/patches
"
        );
        self.share("config.yaml", &text)
    }

    /// `options` go to `kubeha-lb plan`, which asks the first master's kubeadm for its version.
    pub fn plan(&self, options: &str) -> Json {
        let plan = self.masters[0].sh(&format!("kubeha-lb plan --output json {options}"));
        serde_json::from_str(&plan).unwrap()
    }

    pub fn run_steps<'a>(&self, steps: impl IntoIterator<Item = &'a Json>) {
        for step in steps {
            for name in step["nodes"].as_array().unwrap() {
                let mut masters = self.masters.iter();
                let machine = match name.as_str().unwrap() {
                    "each worker" => &self.worker,
                    name => masters.find(|master| master.name() == name).unwrap(),
                };
                self.run_step(machine, step);
            }
        }
    }

    pub fn run_step(&self, machine: &Machine, step: &Json) {
        let commands = step["commands"].as_array().unwrap().iter();
        let commands: Vec<&str> = commands.filter_map(Json::as_str).collect();
        // No pod here needs a network of its own, so any manifest does for the add-on.
        let add_on =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "add-on"}});
        let add_on = self.share("add-on.json", &add_on.to_string());
        let variables = format!(
            "NETWORK_ADDON={add_on} WORKER={} FAILED=cp2",
            self.worker.address()
        );
        let started = Instant::now();
        machine.sh(&format!("{variables}\n{}", commands.join("\n")));
        eprintln!(
            "{:.0?} on {}: {}",
            started.elapsed(),
            machine.name(),
            step["title"]
        );
        for machine in self.masters.iter().chain([&self.worker]) {
            let parcel = format!("$SITE/nodes/ssh-{}", machine.address());
            machine.sh(&format!(
                "if [ -e {parcel}.command ]; then sh {parcel}.command <{parcel}.input; rm {parcel}.*; fi"
            ));
        }
    }

    /// Runs kubectl outside the cluster, with the first master's admin.conf.
    pub fn kubectl(&self, arguments: &str) -> Output {
        let scratch = self.lab.scratch();
        let config = scratch.write(
            "admin.conf",
            self.masters[0].sh("cat /etc/kubernetes/admin.conf"),
        );
        let mut command = self
            .client
            .command(kubernetes_program(KUBERNETES, "kubectl"));
        command
            .env("KUBECONFIG", config)
            .env("HOME", scratch.path());
        lab::run(
            command
                .arg("--request-timeout=20s")
                .args(arguments.split(' ')),
        )
    }

    #[track_caller]
    pub fn until_kubectl_prints(&self, arguments: &str, expected: &str) {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let output = self.kubectl(arguments);
            if output.succeeded() && output.stdout.trim() == expected {
                return;
            }
            assert!(
                Instant::now() < deadline,
                "expected {expected:?}: {output:#?}"
            );
            std::thread::sleep(Duration::from_secs(1));
        }
    }
}

fn share_programs(site: &Path) {
    let bin = site.join("bin");
    fs::create_dir(&bin).unwrap();
    let scripts = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cluster/node");
    let mut copy = Command::new("install");
    copy.args(["boot", "ssh", "systemctl"].map(|name| scripts.join(name)));
    lab::run(copy.arg(lab::binary()).arg(&bin)).success();
    for name in ["kubeadm", "kubectl", "kubelet"] {
        symlink(kubernetes_program(KUBERNETES, name), bin.join(name)).unwrap();
    }
    for name in [
        "containerd",
        "containerd-shim-runc-v2",
        "ctr",
        "runc",
        "nft",
    ] {
        symlink(lab::program(name), bin.join(name)).unwrap();
    }
}

fn share_settings(site: &Path, pause_image: &str) {
    // The tests' etcd is older than the paths that kubeadm probes.
    let probe = |kind| {
        let path = format!("/spec/containers/0/{kind}Probe/httpGet/path");
        json!({"op": "replace", "path": path, "value": "/health"})
    };
    let kubelet = json!({
        "featureGates": {"KubeletInUserNamespace": true},
        "cgroupsPerQOS": false,
        "enforceNodeAllocatable": ["none"],
        "failSwapOn": false,
    });
    let network = json!({"cniVersion": "0.3.1", "name": "none", "plugins": [{"type": "loopback"}]});
    let hosts =
        (1..=3).map(|number| format!("192.0.2.1{number} cp{number} cp{number}.example.org\n"));
    for (name, text) in [
        (
            "containerd/config.toml",
            format!("{CONTAINERD}sandbox_image = {pause_image:?}\n"),
        ),
        (
            "patches/etcd+json.json",
            json!(["liveness", "readiness", "startup"].map(probe)).to_string(),
        ),
        (
            "patches/kubeletconfiguration+merge.json",
            kubelet.to_string(),
        ),
        ("cni/net.d/none.conflist", network.to_string()),
        (
            "hosts",
            format!(
                "127.0.0.1 localhost\n192.0.2.21 {WORKER}\n{}",
                hosts.collect::<String>()
            ),
        ),
        ("resolv.conf", "nameserver 127.0.0.1\n".into()),
    ] {
        let path = site.join("etc").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
}
