//! Open `kubectl exec` and `kubectl logs -f` commands, none of which would reconnect.
//!
//! A line typed into the `exec` comes back through it, and also lands in its pod's log.

use std::fs::File;
use std::io::Write;
use std::net::IpAddr;
use std::process::Command;

use lab::{KUBERNETES, Process, eventually_within, kubernetes_program};
use serde_json::{Value as Json, json};

use super::machine::{Machine, PATIENCE};
use super::site::{Site, WORKER};
use super::{audit, image};

const EXEC: &str = "exec --stdin echo -- /tee -a /proc/1/fd/1";
const LOGS: &str = "logs --follow echo";

pub struct Streams<'a> {
    site: &'a Site,
    round: &'a str,
    keyboard: File,
    typed: String,
    streams: Vec<Stream<'a>>,
}

struct Stream<'a> {
    /// Its name in the audit log.
    user: String,
    source: IpAddr,
    client: Client<'a>,
}

enum Client<'a> {
    Process(Process),
    PodOn(&'a Machine),
}

/// Starts the pod that the streams are attached to.
pub fn start_echo_pod(site: &Site) {
    site.worker
        .sh("ctr -n k8s.io images import $SITE/control-plane.tar");
    run_pod(site, "echo", json!({}), json!([]));
}

impl<'a> Streams<'a> {
    /// Opens both outside the cluster, and a `logs -f` on each master and in a pod on the worker.
    /// `round` tells their names and lines from those of earlier streams.
    pub fn open(site: &'a Site, round: &'a str) -> Self {
        let pipe = site.lab.scratch().path().join(format!("keyboard-{round}"));
        lab::run(Command::new("mkfifo").arg(&pipe)).success();
        // With both ends open here, neither side waits for the other.
        let keyboard = File::options().read(true).write(true).open(&pipe).unwrap();
        let user = |name: &str| format!("{round}-{name}");
        let mut streams = vec![
            Stream::outside(site, user("exec"), EXEC, pipe.to_str().unwrap()),
            Stream::outside(site, user("logs"), LOGS, "/dev/null"),
        ];
        let on_master = |master: &Machine| Stream::on_master(user(master.name()), master);
        streams.extend(site.masters.iter().map(on_master));
        streams.push(Stream::in_pod(site, user("pod")));
        let mut streams = Self {
            site,
            round,
            keyboard,
            typed: String::new(),
            streams,
        };
        streams.carry("opened");
        streams
    }

    /// Types a line, and waits until every stream has shown all the lines so far.
    #[track_caller]
    pub fn carry(&mut self, text: &str) {
        let line = format!("{}: {text}\n", self.round);
        self.keyboard.write_all(line.as_bytes()).unwrap();
        self.typed += &line;
        eprint!("{line}");
        for stream in &self.streams {
            let what = format!("{} shows {line:?}", stream.user);
            eventually_within(PATIENCE, &what, || stream.output().ends_with(&self.typed));
        }
    }

    /// The relay would show the holder's address, and a reconnection a second request.
    pub fn were_each_one_request_from_the_clients_own_address(&self) {
        for Stream { user, source, .. } in &self.streams {
            assert_eq!(audit::sources(self.site, user), [*source], "for {user}");
        }
    }
}

impl<'a> Stream<'a> {
    fn outside(site: &Site, user: String, arguments: &str, input: &str) -> Self {
        let script = format!("exec {} <{input}", kubectl(&user, arguments));
        Self {
            client: Client::Process(Process::spawn(&user, &mut site.client_shell(&script))),
            source: site.client.address(),
            user,
        }
    }

    fn on_master(user: String, master: &Machine) -> Self {
        let command = kubectl(&user, LOGS) + " --kubeconfig /etc/kubernetes/admin.conf";
        Self {
            client: Client::Process(master.spawn(&command)),
            source: master.address(),
            user,
        }
    }

    fn in_pod(site: &'a Site, user: String) -> Self {
        let container = json!({
            "command": kubectl(&user, LOGS).split(' ').collect::<Vec<_>>(),
            "env": [{"name": "KUBECONFIG", "value": "/admin.conf"}],
            "volumeMounts": [
                {"name": "program", "mountPath": "/kubectl"},
                {"name": "config", "mountPath": "/admin.conf"},
            ],
        });
        let volumes = json!([
            {"name": "program", "hostPath": {"path": kubernetes_program(KUBERNETES, "kubectl")}},
            {"name": "config", "hostPath": {"path": site.share_admin_conf()}},
        ]);
        run_pod(site, &user, container, volumes);
        Self {
            client: Client::PodOn(&site.worker),
            // The pod network masquerades it.
            source: site.worker.address(),
            user,
        }
    }

    #[track_caller]
    fn output(&self) -> String {
        let user = &self.user;
        match &self.client {
            Client::Process(process) => {
                assert!(process.is_running(), "{user} ended");
                process.output()
            }
            // The runtime starts each line with a time, a stream and a flag.
            Client::PodOn(node) => node.sh(&format!(
                "cut -d ' ' -f 4- /var/log/pods/default_{user}_*/main/0.log"
            )),
        }
    }
}

fn kubectl(user: &str, arguments: &str) -> String {
    format!("kubectl --as {user} --as-group system:masters {arguments}")
}

/// Runs a pod with a network of its own, on the worker.
fn run_pod(site: &Site, name: &str, mut container: Json, volumes: Json) {
    container["name"] = json!("main");
    container["image"] = json!(image::NAME);
    let pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name},
        "spec": {
            "nodeName": WORKER,
            "restartPolicy": "Never",
            "dnsPolicy": "Default",
            "containers": [container],
            "volumes": volumes,
        },
    });
    let file = site.share("pod.json", &pod.to_string());
    site.kubectl(&format!("create --validate=false -f {file}"))
        .success();
    let phase = format!("get pod {name} -o jsonpath={{.status.phase}}");
    site.until_kubectl_prints(&phase, "Running");
}
