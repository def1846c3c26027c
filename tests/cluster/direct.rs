//! With direct forwarding, a step-down and a rolling upgrade cut no `exec` and no `logs -f`.
//!
//! Some kernels refuse the rules in a network that a user namespace owns. So these masters have
//! the lab's network, and kubeha-lb runs beside the kubelet, as it does under systemd.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use kubeha_lb::model::Forwarding;
use lab::{Cluster, Node, VIP, eventually_within};

use super::kube_proxy::{IPTABLES, KubeProxy, NFTABLES};
use super::machine::{Machine, Network, PATIENCE};
use super::site::{Site, has_every_part_up};
use super::streams::{self, Streams};

/// A kubelet takes a while, in which the rules stop steering and the peers give up on the daemon.
const POD_REPLACEMENT: Duration = Duration::from_secs(6);

#[test]
fn streams_outlive_a_step_down_and_a_rolling_upgrade_beside_kube_proxy() {
    let site = Site::with_network(3, Network::Lab);
    let daemons = build(&site);
    streams::start_echo_pod(&site);
    for mode in [IPTABLES, NFTABLES] {
        let name = mode.name;
        let proxy = KubeProxy::start(&site, mode);
        let mut streams = Streams::open(&site, name);
        step_down(&daemons, &mut streams);
        upgrade_in_turn(&daemons, &mut streams);
        streams.were_each_one_request_from_the_clients_own_address();
        proxy.routes_the_kubernetes_service();
        proxy.stop();
    }
}

fn build(site: &Site) -> Cluster {
    let config = site.config("", "", "addon");
    let settings = fs::read_to_string(&config).unwrap();
    let confined = site.lab.scratch().script(
        "with-the-pods-capabilities",
        &format!(
            "#!/bin/sh\nexec setpriv --no-new-privs --bounding-set -all,+net_admin,+net_raw '{}' \"$@\"",
            lab::binary().display()
        ),
    );
    let start = |master: &Machine| {
        master.sh(&format!("install -D {config} /etc/kubeha-lb/config.yaml"));
        let settings = serde_saphyr::from_str(&settings).unwrap();
        let node = Node::new(master.port.clone(), settings, false);
        node.set_binary(&confined);
        node.start();
        node
    };
    let daemons = Cluster {
        nodes: site.masters.iter().map(start).collect(),
        client_host: site.client.clone(),
        service: (VIP, 8443).into(),
        lab: site.lab.clone(),
    };
    let mut plan = site.plan("");
    // The first step installs the static pod.
    let steps = &mut plan["steps"].as_array_mut().unwrap()[1..];
    for step in &mut *steps {
        // A machine's root may not open these daemons' control sockets.
        let commands = step["commands"].as_array_mut().unwrap();
        commands.retain(|command| command != "kubeha-lb status --wait-ready");
    }
    site.run_steps(&*steps);
    settle(&daemons);
    daemons
}

fn step_down(daemons: &Cluster, streams: &mut Streams) {
    let holder = daemons.holder();
    daemons.nodes[holder].cli(&["step-down"]).success();
    daemons.successor(holder);
    streams.carry("after the step-down");
}

/// The holder goes last, and does not step down first, so that its end moves the VIP.
fn upgrade_in_turn(daemons: &Cluster, streams: &mut Streams) {
    let holder = daemons.holder();
    for index in (1..=3).map(|step| (holder + step) % 3) {
        let node = &daemons.nodes[index];
        assert!(node.process().stop().success());
        daemons.successor(index);
        if index == holder {
            sleep(POD_REPLACEMENT);
        }
        streams.carry(&format!("while {} has no daemon", node.name()));
        node.start();
        settle(daemons);
        streams.carry(&format!("after the upgrade of {}", node.name()));
    }
}

#[track_caller]
fn settle(daemons: &Cluster) {
    for node in &daemons.nodes {
        let what = format!("{} has every part up, and the direct path", node.name());
        eventually_within(PATIENCE, &what, || {
            let status = node.status();
            has_every_part_up(&status, 3) && status.forwarding.path == Forwarding::Direct
        });
    }
}
