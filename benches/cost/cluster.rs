//! The daemons of three nodes at rest, and the relay under a storm and under kubectl.

use std::thread::sleep;
use std::time::{Duration, Instant};

use kubeha_lb::model::Forwarding;
use lab::{Cluster, ControlPlane};
use serde_json::json;

use crate::contender::{Contender, Kind};
use crate::plan::Plan;
use crate::report::{self, heading, row};
use crate::series::{Series, interleave};
use crate::site::{self, CONNECTIONS_EACH, KUBELETS, Site, apiserver_address, on_the_vip};
use crate::{load, machine};

const IDLE_TIME: Duration = Duration::from_secs(4);

pub fn idle(plan: &Plan) {
    let paths = [Forwarding::Direct, Forwarding::Relay];
    let sites = paths.map(|path| Site::start(path, &lab::binary()));
    let mut daemons = Vec::new();
    for (path, site) in paths.iter().zip(&sites) {
        machine::move_to_proxy_core(&site.holder().process());
        let name = |(role, process)| (format!("{path}: {role}"), process, Series::default());
        daemons.extend(site.roles().map(name));
    }
    // A new holder announces itself for 5 s.
    sleep(Duration::from_secs(6));
    for _ in 0..plan.rounds_up_to(7) {
        let used = |(_, process, _): &(_, std::sync::Arc<_>, _)| machine::processor_time(process);
        let before: Vec<_> = daemons.iter().map(used).collect();
        sleep(IDLE_TIME);
        for ((_, process, shares), before) in daemons.iter_mut().zip(before) {
            let used = machine::processor_time(process) - before;
            shares.0.push(100.0 * used.div_duration_f64(IDLE_TIME));
        }
    }
    sites.iter().for_each(Site::assert_unchanged);
    heading("An idle node of three, % of a core");
    for (name, process, shares) in daemons {
        let verdict = report::verdict(shares.median(), 0.5);
        let memory = machine::resident_bytes(&process) / 1e6;
        row(&name, format!("{shares}, in {memory:.1} MB; {verdict}"));
    }
}

pub fn storm(plan: &Plan) {
    let site = Site::start(Forwarding::Relay, &lab::binary());
    let (cluster, node) = (&site.cluster, site.holder());
    let clients = &cluster.client_host;
    machine::move_to_proxy_core(&node.process());
    let backends: Vec<_> = cluster.nodes.iter().map(apiserver_address).collect();
    let haproxy = Contender::start(&node.host, Kind::TunedHaproxy, &backends, &[]);
    let services = [cluster.service, on_the_vip(cluster, &haproxy)];

    let kubelets = KUBELETS.min(machine::most_connections() / CONNECTIONS_EACH);
    let source = |index: usize| site::client(index % kubelets);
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
        site.backup().status().frontend.stick_entries,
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
    let holder = &cluster.nodes[site::start_daemons(&cluster)];
    machine::move_to_proxy_core(&holder.process());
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
    row(report::NO_BALANCER, &times[2]);
    row(
        "ratio to no balancer",
        report::ratio(&times[0].over(&times[2])),
    );
}
