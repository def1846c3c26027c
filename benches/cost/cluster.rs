//! Three nodes with a VIP, an election and the peer channel.

use std::net::{Ipv4Addr, SocketAddr};
use std::thread::sleep;
use std::time::{Duration, Instant};

use lab::{Cluster, ControlPlane, Node, eventually};
use serde_json::json;

use crate::backend::Backends;
use crate::contender::{Contender, Kind, forget_closed_connections};
use crate::plan::Plan;
use crate::report::{self, heading, row};
use crate::series::{Series, interleave};
use crate::{load, machine};

const KUBELETS: usize = 5000;
const CONNECTIONS_EACH: usize = 3;
const KUBELET_NETWORK: &str = "198.18.0.0/15";
const IDLE_TIME: Duration = Duration::from_secs(4);

fn apiserver_address(node: &Node) -> SocketAddr {
    (node.host.address(), 6443).into()
}

/// Returns the holder, which gets the proxy's core. The others share the load's.
fn start(cluster: &Cluster) -> usize {
    cluster.nodes.iter().for_each(Node::start);
    let holder = cluster.settle();
    machine::move_to_proxy_core(&cluster.nodes[holder].process());
    eventually("every backend is ready", || {
        cluster
            .status(holder)
            .backends
            .iter()
            .all(|one| one.is_usable())
    });
    holder
}

/// A peer that runs on the holder shares its VIP.
fn on_the_vip(cluster: &Cluster, peer: &Contender) -> SocketAddr {
    (cluster.service.ip(), peer.address.port()).into()
}

fn cluster_with_backends() -> (Cluster, Vec<Backends>) {
    let cluster = Cluster::builder(3).without_apiservers().build();
    let serve = |node: &Node| Backends::start(&node.host, vec![apiserver_address(node)]);
    let backends = cluster.nodes.iter().map(serve).collect();
    (cluster, backends)
}

pub fn idle(plan: &Plan) {
    let (cluster, _backends) = cluster_with_backends();
    let holder = start(&cluster);
    // A new holder announces itself for 5 s.
    sleep(Duration::from_secs(6));
    let nodes = [holder, (holder + 1) % 3].map(|index| cluster.nodes[index].process());
    let mut shares: [Series; 2] = Default::default();
    for _ in 0..plan.rounds_up_to(7) {
        let before = nodes.each_ref().map(|node| machine::processor_time(node));
        sleep(IDLE_TIME);
        for ((shares, node), before) in shares.iter_mut().zip(&nodes).zip(before) {
            let used = machine::processor_time(node) - before;
            shares.0.push(100.0 * used.div_duration_f64(IDLE_TIME));
        }
    }
    heading("An idle node of three, % of a core");
    for ((role, node), shares) in ["holder", "backup"].into_iter().zip(nodes).zip(shares) {
        let verdict = report::verdict(shares.median(), 0.5);
        let memory = machine::resident_bytes(&node) / 1e6;
        row(role, format!("{shares}, in {memory:.1} MB; {verdict}"));
    }
}

pub fn storm(plan: &Plan) {
    let (cluster, _backends) = cluster_with_backends();
    let holder = start(&cluster);
    let (node, clients) = (&cluster.nodes[holder], &cluster.client_host);
    clients.ip(&format!("route add local {KUBELET_NETWORK} dev lo"));
    node.host.ip(&format!(
        "route add {KUBELET_NETWORK} via {}",
        clients.address()
    ));
    [&node.host, clients]
        .into_iter()
        .for_each(forget_closed_connections);
    let backends: Vec<_> = cluster.nodes.iter().map(apiserver_address).collect();
    let haproxy = Contender::start(&node.host, Kind::TunedHaproxy, &backends, &[]);
    let services = [cluster.service, on_the_vip(&cluster, &haproxy)];

    let kubelets = KUBELETS.min(machine::most_connections() / CONNECTIONS_EACH);
    let source = |index: usize| Ipv4Addr::from_bits(0xc612_0001 + (index % kubelets) as u32);
    let sources: Vec<_> = (0..kubelets * CONNECTIONS_EACH).map(source).collect();
    let transitions = || -> u64 {
        let vips = (0..3).filter_map(|index| cluster.status(index).vip);
        vips.map(|vip| vip.transitions).sum()
    };
    let memory = || machine::resident_bytes(&node.process()) / 1e6;
    let (moves_before, at_rest) = (transitions(), memory());
    let (mut failures, mut peak) = ([0; 2], at_rest);
    let [times] = interleave(plan.rounds_up_to(9), &[0, 1], |&index| {
        let start = Instant::now();
        let served = clients.run(|| load::storm(services[index], &sources));
        let seconds = start.elapsed().as_secs_f64();
        failures[index] += sources.len() - served.len();
        peak = peak.max(memory());
        drop(served);
        sleep(Duration::from_millis(1500));
        [seconds]
    });

    heading(&format!(
        "A storm: {kubelets} addresses open {CONNECTIONS_EACH} connections each at once"
    ));
    if kubelets < KUBELETS {
        row(
            "scaled down",
            format!("from {KUBELETS} addresses, by the open-file limit"),
        );
    }
    for ((kind, time), failed) in [Kind::Kubeha, Kind::TunedHaproxy]
        .iter()
        .zip(times)
        .zip(failures)
    {
        let first = time.0[0];
        row(
            kind.name(),
            format!("{time} s, the first {first:.2}; {failed} failed"),
        );
    }
    row("moves of the VIP", transitions() - moves_before);
    row(
        "stick entries on a backup",
        cluster.status((holder + 1) % 3).frontend.stick_entries,
    );
    row(
        "MB before, at the peak and after",
        format!("{at_rest:.1}, {peak:.1}, {:.1}", memory()),
    );
}

pub fn kubectl(plan: &Plan) {
    const OBJECTS: usize = 500;
    const OBJECT_BYTES: usize = 50_000;
    let one_backend = "backends: [{address: 192.0.2.11}]";
    let cluster = Cluster::builder(3)
        .yaml(one_backend)
        .without_apiservers()
        .build();
    let plane = ControlPlane::start(&cluster.lab, &[&cluster.nodes[0].host]);
    let holder = &cluster.nodes[start(&cluster)];
    let apiserver = apiserver_address(&cluster.nodes[0]);
    let haproxy = Contender::start(&holder.host, Kind::TunedHaproxy, &[apiserver], &[]);
    let proxies = [&*holder.process(), &haproxy.process];
    let ways = [cluster.service, on_the_vip(&cluster, &haproxy), apiserver];
    let kubectl = |server| plane.kubectl(&cluster.client_host, server);

    let object = |number| {
        json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": format!("object-{number}"), "namespace": "default"},
            "data": {"text": "x".repeat(OBJECT_BYTES)},
        })
    };
    let objects: String = (0..OBJECTS)
        .map(|number| object(number).to_string())
        .collect();
    let file = cluster.lab.scratch().write("objects.json", objects);
    lab::run(
        kubectl(apiserver)
            .args(["create", "--validate=false", "-f"])
            .arg(file),
    )
    .success();

    let [times, costs @ ..] = interleave(plan.rounds_up_to(15), &ways, |server| {
        let used = || proxies.map(machine::processor_time);
        let (start, before) = (Instant::now(), used());
        let names = lab::run(kubectl(*server).args(["get", "configmaps", "-oname"]));
        assert_eq!(names.success().matches("object-").count(), OBJECTS);
        let after = used();
        [start.elapsed(), after[0] - before[0], after[1] - before[1]]
            .map(|time| time.as_secs_f64() * 1e3)
    });
    let megabytes = OBJECTS * OBJECT_BYTES / 1_000_000;
    heading(&format!(
        "kubectl lists {OBJECTS} ConfigMaps, {megabytes} MB in all, ms"
    ));
    for (index, kind) in [Kind::Kubeha, Kind::TunedHaproxy].iter().enumerate() {
        // A listing lasts seconds, in which the election and the checks cost as much as it does.
        let (time, idle) = (&times[index], costs[index][2].median());
        let cost = costs[index][index].map(|used| used - idle);
        row(
            kind.name(),
            format!("{time}, using {cost} of CPU beyond an idle {idle:.1}"),
        );
    }
    row("direct", &times[2]);
    row("ratio to direct", report::ratio(&times[0].over(&times[2])));
}
