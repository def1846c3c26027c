//! A network of machines, what they share, and the running of a plan on them.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::Path;
use std::process::Command;
use std::sync::MutexGuard;
use std::time::{Duration, Instant};

use kubeha_lb::model::{Channel, Forwarding, PathCause, Status};
use lab::{Host, KUBERNETES, Lab, Output, eventually_within, kubernetes_program};
use serde_json::{Value as Json, json};

use super::machine::{FIRST_ID, Machine, Network, PATIENCE};
use super::{audit, image};

pub const WORKER: &str = "worker1";
pub const POD_SUBNET: &str = "198.18.0.0/16";
pub const SERVICE_SUBNET: &str = "198.19.0.0/16";

/// Debian's, and that of other distributions.
const PLUGIN_DIRECTORIES: [&str; 3] = ["/usr/lib/cni", "/usr/libexec/cni", "/opt/cni/bin"];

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
    pub client: Host,
    pub version: String,
    pub etcd_version: String,
    pub lab: Lab,
    _turn: MutexGuard<'static, ()>,
}

impl Site {
    /// Masters `cp1`… at 192.0.2.11…, and a worker. They have a runtime and images, no more.
    pub fn new(masters: u8) -> Self {
        Self::with_network(masters, Network::Own)
    }

    /// `network` is the masters'. The worker always has its own.
    pub fn with_network(masters: u8, network: Network) -> Self {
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
        images.push(image::NAME.into());

        let directory = lab.scratch().path();
        share_programs(directory);
        share_network_plugins(directory);
        share_settings(
            directory,
            images.iter().find(|name| name.contains("/pause:")).unwrap(),
        );
        image::write(&directory.join("control-plane.tar"), &images);
        lab::run(Command::new("chmod").arg("-R").arg("a+rX").arg(directory)).success();
        fs::create_dir(directory.join("nodes")).unwrap();
        chown(directory.join("nodes"), Some(FIRST_ID), Some(FIRST_ID)).unwrap();

        let masters = Vec::from_iter((1..=masters).map(|it| boot_master(&lab, it, network)));
        // The plan must take them to the other nodes.
        masters[0].sh("cp -R $SITE/patches /etc/");
        Self {
            masters,
            worker: Machine::boot(&lab, directory, WORKER, 21, Network::Own),
            client,
            version,
            etcd_version,
            lab,
            _turn: turn,
        }
    }

    /// Boots a bare host as master `number`. One that had this name and address is destroyed.
    pub fn boot_master(&mut self, number: u8) {
        let index = usize::from(number) - 1;
        if index < self.masters.len() {
            self.masters.remove(index).destroy();
        }
        let machine = boot_master(&self.lab, number, Network::Own);
        self.masters.insert(index, machine);
    }

    /// Makes a file that every machine can read, and returns its path.
    pub fn share(&self, name: &str, text: &str) -> String {
        // A running program may be about to read the last version, so it is never unreadable.
        let staged = self.lab.scratch().write("staged", text);
        fs::set_permissions(&staged, Permissions::from_mode(0o644)).unwrap();
        let path = staged.with_file_name(name);
        fs::rename(staged, &path).unwrap();
        path.display().to_string()
    }

    /// A config made by `kubeha-lb init` with `options`, to which are added `settings`, and what a
    /// kubelet needs in a user namespace.
    pub fn config(&self, options: &str, settings: &str, skipped_phases: &str) -> String {
        let options = format!("--vip {} {options}", lab::VIP);
        self.config_from(&options, settings, skipped_phases)
    }

    /// The same, where `options` also choose between a VIP and local balancers.
    pub fn config_from(&self, options: &str, settings: &str, skipped_phases: &str) -> String {
        let node = |master: &Machine| format!(" --node {}={}", master.name(), master.address());
        let nodes: String = self.masters.iter().map(node).collect();
        self.config_of_init(&format!("{nodes} {options}"), settings, skipped_phases)
    }

    /// The same, where `options` are all that `init` is given.
    pub fn config_of_init(&self, options: &str, settings: &str, skipped_phases: &str) -> String {
        let made = self.masters[0].sh(&format!("kubeha-lb init {options}"));
        let audit = audit::settings();
        let etcd_version = &self.etcd_version;
        let text = format!(
            "{made}{settings}
kubeadm:
  podSubnet: {POD_SUBNET}
  serviceSubnet: {SERVICE_SUBNET}
  cgroupDriver: cgroupfs
  etcd: {{local: {{imageTag: {etcd_version}}}}}
  ignorePreflightErrors: [SystemVerification, NumCPU]
  skipPhases: [{skipped_phases}]
  patchesDirectory: /etc/patches
{audit}"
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
        // Each node has a pod network from the start, so any manifest does for the add-on.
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
            machine.sh(&format!(
                r#"for command in $SITE/nodes/ssh-{}-*.command; do
                    [ -e "$command" ] || continue
                    parcel=${{command%.command}}
                    sh "$command" <"$parcel.input"
                    rm "$parcel".*
                done"#,
                machine.address()
            ));
        }
    }

    /// Waits until `status` on each master shows every part up, and the path that it should.
    #[track_caller]
    pub fn settle_with(&self, configured: Forwarding) {
        let (path, cause) = match configured {
            Forwarding::Direct if !self.masters[0].may_rewrite_packets() => {
                (Forwarding::Relay, PathCause::Kernel)
            }
            _ => (configured, PathCause::Configured),
        };
        for master in &self.masters {
            let what = format!("{} has every part up, and the {path} path", master.name());
            eventually_within(PATIENCE, &what, || {
                let status = master.status();
                let forwarding = &status.forwarding;
                has_every_part_up(&status, self.masters.len())
                    && (forwarding.configured, forwarding.path) == (configured, path)
                    && forwarding.cause == cause
            });
        }
    }

    /// Returns the path of a copy that the worker and its pods can read too.
    pub fn share_admin_conf(&self) -> String {
        let config = self.masters[0].sh("cat /etc/kubernetes/admin.conf");
        self.share("admin.conf", &config)
    }

    /// A script outside the cluster, whose kubectl has the first master's admin.conf.
    pub fn client_shell(&self, script: &str) -> Command {
        let mut command = self.as_administrator(&lab::program("sh"));
        command.env("PATH", self.lab.scratch().path().join("bin"));
        command.args(["-c", script]);
        command
    }

    /// Runs kubectl outside the cluster, with the first master's admin.conf.
    pub fn kubectl(&self, arguments: &str) -> Output {
        let mut command = self.as_administrator(&kubernetes_program(KUBERNETES, "kubectl"));
        command.arg("--request-timeout=20s");
        lab::run(command.args(arguments.split(' ')))
    }

    fn as_administrator(&self, program: &Path) -> Command {
        let mut command = self.client.command(program);
        command.env("KUBECONFIG", self.share_admin_conf());
        command.env("HOME", self.lab.scratch().path());
        command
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

pub fn has_every_part_up(status: &Status, masters: usize) -> bool {
    let usable = status.backends.iter().filter(|one| one.is_usable());
    let peers = status.peers.iter().filter(|one| one.channel == Channel::Up);
    (usable.count(), peers.count()) == (masters, masters - 1)
}

fn boot_master(lab: &Lab, number: u8, network: Network) -> Machine {
    let name = format!("cp{number}");
    let machine = Machine::boot(lab, lab.scratch().path(), &name, 10 + number, network);
    machine.sh("ctr -n k8s.io images import $SITE/control-plane.tar");
    machine
}

fn share_programs(site: &Path) {
    let bin = site.join("bin");
    fs::create_dir(&bin).unwrap();
    let scripts = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cluster/node");
    let mut copy = Command::new("install");
    copy.args(["boot", "runc-on-lab-network", "ssh", "systemctl"].map(|name| scripts.join(name)));
    lab::run(copy.arg(lab::binary()).arg(&bin)).success();
    for name in ["kubeadm", "kubectl", "kubelet", "kube-proxy"] {
        symlink(kubernetes_program(KUBERNETES, name), bin.join(name)).unwrap();
    }
    for name in [
        "containerd",
        "containerd-shim-runc-v2",
        "ctr",
        "etcdctl",
        "runc",
        "nft",
        "iptables",
    ] {
        symlink(lab::program(name), bin.join(name)).unwrap();
    }
}

/// They are copied, since a node hides the machine's /usr/libexec and /opt.
fn share_network_plugins(site: &Path) {
    let mut plugins = PLUGIN_DIRECTORIES.iter().map(Path::new);
    let plugins = plugins.find(|directory| directory.join("host-local").is_file());
    let plugins = plugins.expect("this test needs the CNI plugins; scripts/test installs them");
    fs::create_dir(site.join("cni")).unwrap();
    for name in ["bridge", "host-local", "loopback"] {
        fs::copy(plugins.join(name), site.join("cni").join(name)).unwrap();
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
    // No pod talks to one on another node, so every node can have the same range.
    let addresses = json!({"type": "host-local", "subnet": "198.18.0.0/24"});
    let bridge =
        json!({"type": "bridge", "isDefaultGateway": true, "ipMasq": true, "ipam": addresses});
    let network = json!({"cniVersion": "0.3.1", "name": "pods", "plugins": [bridge]});
    let plugins = site.join("cni");
    let hosts =
        (1..=3).map(|number| format!("192.0.2.1{number} cp{number} cp{number}.example.org\n"));
    let files = [
        (
            "containerd/config.toml",
            format!("{CONTAINERD}sandbox_image = {pause_image:?}\ncni.bin_dir = {plugins:?}\n"),
        ),
        (
            "../patches/etcd+json.json",
            json!(["liveness", "readiness", "startup"].map(probe)).to_string(),
        ),
        (
            "../patches/kubeletconfiguration+merge.json",
            kubelet.to_string(),
        ),
        ("cni/net.d/pods.conflist", network.to_string()),
        (
            "hosts",
            format!(
                "127.0.0.1 localhost\n192.0.2.21 {WORKER}\n{}",
                hosts.collect::<String>()
            ),
        ),
        ("resolv.conf", "nameserver 127.0.0.1\n".into()),
    ];
    for (name, text) in files.into_iter().chain([audit::policy()]) {
        let path = site.join("etc").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
}
