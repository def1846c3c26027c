//! Real kubectl through the VIP to real kube-apiservers on etcd, with default settings.

use std::process::Command;
use std::time::Duration;

use kubeha_lb::model::{Forwarding, Health};
use lab::{Cluster, ControlPlane, Node, Process, Signal, eventually, holds_for, wait_for};

/// The steps share one cluster, because three apiservers are slow to start.
#[test]
fn kubectl_works_through_the_vip_whatever_fails() {
    let _turn = crate::take_turn();
    let masters = Masters::start();
    masters.gets_applies_and_watches("healthy");
    kubectl_verifies_the_certificate(&masters);
    a_stalled_etcd_resets_nothing_and_moves_nothing(&masters);
    cutting_off_the_holder_ends_its_watches_and_leaves_kubectl_working(&masters);
    a_direct_watch_keeps_its_connection_through_moves_and_sees_every_event(&masters);
    killing_the_apiserver_in_use_leaves_kubectl_working(&masters);
}

fn kubectl_verifies_the_certificate(masters: &Masters) {
    let output = lab::run(&mut masters.kubectl(&["--tls-server-name=other", "get", "ns"]));
    assert!(!output.succeeded());
    assert!(output.stderr.contains("x509"), "{}", output.stderr);
}

fn a_stalled_etcd_resets_nothing_and_moves_nothing(masters: &Masters) {
    let cluster = &masters.cluster;
    let holder = cluster.holder();
    let watch = masters.watch();
    masters.apply_and_see("before-stall", &watch);
    let mut connection = cluster.client().connect(cluster.service).unwrap();
    assert_eq!(connection.get("/version").unwrap().status, 200);
    let transitions = masters.transitions();

    masters.plane.etcd.signal(Signal::STOP);
    eventually("the holder finds no apiserver ready", || {
        let backends = cluster.status(holder).backends;
        backends.iter().all(|each| each.health == Health::NotReady)
    });
    holds_for(Duration::from_secs(8), "the VIP and the watch stay", || {
        cluster.holders() == [holder] && watch.is_running()
    });
    let version = cluster.client().get(cluster.service, "/version").unwrap();
    assert_eq!(version.status, 200, "a sick cluster must stay reachable");

    masters.plane.etcd.signal(Signal::CONT);
    masters.wait_until_all_are_ready();
    masters.apply_and_see("after-stall", &watch);
    assert_eq!(connection.get("/version").unwrap().status, 200);
    assert_eq!(masters.transitions(), transitions);
}

fn cutting_off_the_holder_ends_its_watches_and_leaves_kubectl_working(masters: &Masters) {
    let cluster = &masters.cluster;
    let holder = cluster.holder();
    let watch = masters.watch();
    masters.apply_and_see("before-cut", &watch);
    holds_for(Duration::from_secs(1), "the watch runs", || {
        watch.is_running()
    });

    cluster.nodes[holder].host.cut();
    let successor = cluster.successor(holder);
    // Left alone, kubectl needs at least 30 s to notice.
    let limit = Duration::from_secs(15);
    lab::eventually_within(limit, "the watch ends", || !watch.is_running());
    masters.gets_applies_and_watches("after-cut");

    cluster.nodes[holder].host.restore();
    cluster.settle();
    masters.wait_until_all_are_ready();
    assert!([holder, successor].contains(&cluster.holder()));
}

fn a_direct_watch_keeps_its_connection_through_moves_and_sees_every_event(masters: &Masters) {
    let cluster = &masters.cluster;
    masters.set_forwarding(Forwarding::Direct);
    let watch = masters.watch();
    masters.apply_and_see("before-moves", &watch);
    let mut expected = watch.output();
    let connections = masters.connections_of(&watch);
    assert_eq!(connections.len(), 1, "{connections:?}");

    // Twice round, so that the VIP both comes to the watch's own apiserver and leaves it.
    for number in 0..6 {
        let holder = cluster.holder();
        let next = (holder + 1) % cluster.nodes.len();
        let name = format!("during-move-{number}");
        let mut create = masters.kubectl(&["create", "namespace", &name]);
        let create = Process::spawn("kubectl create", &mut create);
        let step_down = ["step-down", "--to", cluster.nodes[next].name()];
        cluster.nodes[holder].cli(&step_down).success();
        assert_eq!(cluster.successor(holder), next);
        assert!(create.wait().success());
        masters.apply_and_see(&format!("after-move-{number}"), &watch);
        expected += &format!("namespace/{name}\nnamespace/after-move-{number}\n");
        assert_eq!(masters.connections_of(&watch), connections);
    }
    assert_eq!(watch.output(), expected);
    masters.set_forwarding(Forwarding::Relay);
}

fn killing_the_apiserver_in_use_leaves_kubectl_working(masters: &Masters) {
    let cluster = &masters.cluster;
    let holder = cluster.holder();
    let watch = masters.watch();
    masters.apply_and_see("before-kill", &watch);
    let in_use = wait_for("only the watch is connected", || {
        let backends = cluster.status(holder).backends.into_iter();
        let busy: Vec<_> = backends.filter(|each| each.connections > 0).collect();
        (busy.len() == 1).then(|| cluster.index_of(&busy[0].name))
    });

    masters.plane.apiservers[in_use].kill();
    // No waiting and no second try: the very next connection must work.
    let version = cluster.client().get(cluster.service, "/version").unwrap();
    assert_eq!(version.status, 200);
    masters.gets_applies_and_watches("after-kill");
    watch.wait();
    assert_eq!(cluster.holders(), [holder]);
}

struct Masters {
    plane: ControlPlane,
    cluster: Cluster,
}

impl Masters {
    fn start() -> Self {
        let cluster = Cluster::builder(3).without_apiservers().build();
        let hosts: Vec<_> = cluster.nodes.iter().map(|node| &node.host).collect();
        let plane = ControlPlane::start(&cluster.lab, &hosts);
        cluster.nodes.iter().for_each(Node::start);
        cluster.settle();
        let masters = Self { plane, cluster };
        masters.wait_until_all_are_ready();
        masters
    }

    fn wait_until_all_are_ready(&self) {
        for node in &self.cluster.nodes {
            eventually("every apiserver is ready", || {
                node.status().backends.iter().all(|each| each.is_usable())
            });
        }
    }

    fn set_forwarding(&self, path: Forwarding) {
        let nodes = &self.cluster.nodes;
        for node in nodes {
            node.configure(&format!("forwarding: {path}"));
        }
        eventually(&format!("every node uses the {path} path"), || {
            let mut states = nodes.iter().map(|node| node.status().forwarding);
            states.all(|state| (state.configured, state.path) == (path, path))
        });
    }

    /// The local address and port of each open connection of a process on the client's host.
    fn connections_of(&self, process: &Process) -> Vec<String> {
        let arguments = ["-Htnp", "state", "established"];
        let sockets = self.cluster.client_host.exec("ss", &arguments);
        let owner = format!("pid={},", process.pid());
        let owned = sockets.lines().filter(|line| line.contains(&owner));
        owned
            .map(|line| line.split_whitespace().nth(2).unwrap().to_owned())
            .collect()
    }

    fn transitions(&self) -> Vec<u64> {
        let nodes = self.cluster.nodes.iter();
        nodes
            .map(|node| node.status().vip.unwrap().transitions)
            .collect()
    }

    fn kubectl(&self, arguments: &[&str]) -> Command {
        let cluster = &self.cluster;
        let mut command = self.plane.kubectl(&cluster.client_host, cluster.service);
        command.args(arguments);
        command
    }

    /// Returns once the watch has listed what exists, so later lines are events.
    fn watch(&self) -> Process {
        let mut command = self.kubectl(&["get", "namespaces", "--watch", "--output=name"]);
        let watch = Process::spawn("kubectl get --watch", &mut command);
        watch.wait_for_output("namespace/kube-system");
        watch
    }

    fn apply_and_see(&self, name: &str, watch: &Process) {
        let manifest = format!("apiVersion: v1\nkind: Namespace\nmetadata: {{name: {name}}}\n");
        let path = self.cluster.lab.scratch().write("namespace.yaml", manifest);
        let applied = lab::run(self.kubectl(&["apply", "--filename"]).arg(path)).success();
        assert_eq!(applied.trim(), format!("namespace/{name} created"));
        watch.wait_for_output(&format!("namespace/{name}\n"));
    }

    fn gets_applies_and_watches(&self, name: &str) {
        self.apply_and_see(name, &self.watch());
        let listed = lab::run(&mut self.kubectl(&["get", "namespace", name])).success();
        assert!(listed.contains("Active"), "{listed}");
    }
}
