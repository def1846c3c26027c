//! Clients of several ports, through reloads, moves and floods.

use std::collections::BTreeSet;
use std::time::Duration;

use kubeha_lb::model::Forwarding;
use lab::{Apiserver, Cluster, Node, PATIENCE, Process, eventually, holds_for};

use super::{SUPERVISOR, at, on_each_node, port_status, set_ports, until_usable};
use crate::direct::support::{direct, move_vip, start};

const ALL: [&str; 3] = ["cp1", "cp2", "cp3"];

fn threads(node: &Node) -> usize {
    std::fs::read_dir(format!("/proc/{}/task", node.process().pid()))
        .unwrap()
        .count()
}

#[test]
fn ports_come_change_and_go_without_touching_the_others() {
    let cluster = Cluster::start(3);
    let (_programs, client) = (on_each_node(&cluster, 9345), cluster.client());
    let worker = cluster.lab.host("w1", 21);
    let _ingress = Apiserver::start_on_port(&worker, "ingress", 30443);
    let holder = &cluster.nodes[cluster.holder()];
    let (mut api_watch, threads_before) = (client.watch(cluster.service).unwrap(), threads(holder));

    set_ports(&cluster, &[SUPERVISOR]);
    until_usable(&cluster, "supervisor", &ALL);
    let served = BTreeSet::from_iter((0..3).map(|_| client.backend(at(&cluster, 9345)).unwrap()));
    assert_eq!(served.len(), 3, "one client is not sticky: {served:?}");
    let mut watch = client.watch(at(&cluster, 9345)).unwrap();
    // The local program keeps the node's own address.
    let own = client
        .backend((holder.host.address(), 9345).into())
        .unwrap();
    assert_eq!(own, format!("{}:9345", holder.name()));

    let https = "{name: https, port: 443, backends: [{name: w1, address: '192.0.2.21:30443'}]}";
    set_ports(
        &cluster,
        &["{name: rke2, port: 9345, balance: source}", https],
    );
    until_usable(&cluster, "https", &["w1"]);
    assert_eq!(client.backend(at(&cluster, 443)).unwrap(), "ingress");
    assert_eq!(
        holder.host.client().backend(at(&cluster, 443)).unwrap(),
        "ingress"
    );
    assert!(watch.echoes());
    holder
        .process()
        .wait_for_output("port 443: backend w1 is ready");

    let mut doomed = client.watch(at(&cluster, 443)).unwrap();
    set_ports(&cluster, &[SUPERVISOR]);
    assert!(doomed.wait_closed(PATIENCE).is_some());
    assert!(client.backend(at(&cluster, 443)).is_err());
    assert!(watch.echoes() && api_watch.echoes());

    set_ports(&cluster, &[]);
    eventually("their threads and tables go", || {
        threads(holder) <= threads_before && holder.host.nft("list tables").is_empty()
    });
    assert!(api_watch.echoes());
}

#[test]
fn only_the_api_moves_the_vip_and_a_successor_knows_each_ports_clients() {
    let cluster = Cluster::builder(3)
        .yaml("extraPorts: [{name: supervisor, port: 9345, sticky: {}}]")
        .start();
    let holder = cluster.holder();
    let _programs = on_each_node(&cluster, 9345);
    until_usable(&cluster, "supervisor", &ALL);
    let sources = cluster.client_host.add_client_addresses(2).into_iter();
    let clients = Vec::from_iter(sources.map(|source| cluster.client().with_source(source)));
    let backends = || {
        Vec::from_iter(
            clients
                .iter()
                .rev()
                .map(|it| it.backend(at(&cluster, 9345)).unwrap()),
        )
    };
    let mut watches = Vec::from_iter(
        clients
            .iter()
            .map(|it| it.watch(at(&cluster, 9345)).unwrap()),
    );
    let before = backends();

    let host = &cluster.nodes[holder].host;
    host.nft("add table inet t; add chain inet t c { type filter hook output priority 0; }; add rule inet t c tcp dport 9345 tcp flags syn / syn,ack reject with tcp reset");
    eventually("the holder has no backend there", || {
        !port_status(&cluster.nodes[holder], "supervisor")
            .backends
            .iter()
            .any(|it| it.is_usable())
    });
    holds_for(Duration::from_secs(6), "it keeps the VIP", || {
        cluster.holders() == [holder]
    });
    let status = cluster.nodes[holder].cli(&["status"]).success();
    assert!(
        status.starts_with("Healthy") && status.contains("port supervisor: 0 of 3"),
        "{status}"
    );

    cluster.nodes[holder].process().signal(lab::Signal::STOP);
    host.drop_incoming("ip daddr 192.0.2.100");
    cluster.successor(holder);
    for watch in &mut watches {
        assert!(watch.wait_closed(Duration::from_secs(10)).is_some());
    }
    assert_eq!(backends(), before);
}

#[test]
fn a_port_on_the_nodes_forwards_directly_and_any_other_takes_the_relay() {
    let cluster = start(direct(3));
    let _programs = on_each_node(&cluster, 9345);
    let https = "{name: https, port: 443, backends: [{name: w1, address: 192.0.2.21}]}";
    set_ports(&cluster, &[SUPERVISOR, https]);
    until_usable(&cluster, "supervisor", &ALL);
    for node in &cluster.nodes {
        eventually("the port is direct", || {
            port_status(node, "supervisor").forwarding.path == Forwarding::Direct
        });
        assert_eq!(
            port_status(node, "https").forwarding.reason,
            "backend w1 is not on a node"
        );
    }
    let open =
        |port| Vec::from_iter((0..6).map(|_| cluster.client().watch(at(&cluster, port)).unwrap()));
    let (mut watches, mut api_watches) = (open(9345), open(8443));
    for _ in 0..2 {
        move_vip(&cluster);
        assert!(watches.iter_mut().all(|watch| watch.echoes()));
    }
    let total = |node: &Node| {
        port_status(node, "supervisor")
            .forwarding
            .direct_connections
    };
    eventually("each is counted once", || {
        cluster.nodes.iter().map(total).sum::<u64>() == 6
    });

    set_ports(&cluster, &[]);
    assert!(
        watches
            .iter_mut()
            .all(|watch| watch.wait_closed(PATIENCE).is_some())
    );
    for node in &cluster.nodes {
        eventually("its rules go", || {
            !node.host.nft("list tables").contains("_9345")
        });
    }
    assert!(api_watches.iter_mut().all(|watch| watch.echoes()));
}

#[test]
fn a_flood_on_another_port_leaves_the_api_its_descriptors() {
    let cluster = Cluster::builder(1)
        .yaml(&format!("extraPorts: [{SUPERVISOR}]"))
        .build();
    let (node, _programs) = (&cluster.nodes[0], on_each_node(&cluster, 9345));
    // With the pod's capabilities, and few descriptors.
    let mut command = node.host.command("prlimit");
    command.args([
        "--nofile=400",
        "setpriv",
        "--bounding-set=-all,+net_admin,+net_raw",
    ]);
    command
        .arg(lab::binary())
        .arg("run")
        .arg("--config")
        .arg(node.config_path());
    let _daemon = Process::spawn("kubeha-lb", &mut command);
    cluster.holder();
    until_usable(&cluster, "supervisor", &["cp1"]);

    let flood =
        Vec::from_iter((0..400).filter_map(|_| cluster.client().tcp(at(&cluster, 9345)).ok()));
    eventually("the port is full", || {
        !port_status(node, "supervisor").alarms.is_empty()
    });
    let mut watches =
        Vec::from_iter((0..30).map(|_| cluster.client().watch(cluster.service).unwrap()));
    assert!(watches.iter_mut().all(|watch| watch.echoes()));
    let status = node.status();
    assert_eq!(
        (
            status.alarms.len(),
            status.frontend.rejected.values().sum::<u64>()
        ),
        (0, 0)
    );
    drop(flood);
}

#[test]
fn without_a_vip_a_port_that_is_taken_stops_nothing_and_opens_once_it_is_free() {
    let port = "{name: web, port: 80, backends: [{name: cp1, address: '192.0.2.11:6443'}]}";
    let cluster = Cluster::builder(1)
        .yaml(&format!("{{vip: null, extraPorts: [{port}]}}"))
        .build();
    let node = &cluster.nodes[0];
    let squatter = node
        .host
        .run(|| std::net::TcpListener::bind("0.0.0.0:80").unwrap());
    node.start();
    let address = |port| (node.host.address(), port).into();
    assert!(
        port_status(node, "web")
            .error
            .unwrap()
            .contains("port 80 is already in use")
    );
    assert!(
        node.cli(&["status", "--wait-ready"])
            .success()
            .contains("PORT web (80): closed")
    );
    cluster.client().backend(address(8443)).unwrap();
    drop(squatter);
    eventually("it opens", || cluster.client().backend(address(80)).is_ok());
    assert!(
        node.cli(&["render-manifest"])
            .success()
            .contains("NET_BIND_SERVICE")
    );
}
