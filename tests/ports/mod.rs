//! `extraPorts`. The stand-in apiserver serves as any backend that speaks TLS.

mod operating;
mod plain_servers;
mod proxy_protocol;
mod removal;
mod serving;

use std::net::SocketAddr;

use kubeha_lb::model::PortStatus;
use lab::{Apiserver, Cluster, Node, eventually, wait_for};

const SUPERVISOR: &str = "{name: supervisor, port: 9345}";

/// A program on each node that listens on `port` at every address. Its replies name both.
fn on_each_node(cluster: &Cluster, port: u16) -> Vec<Apiserver> {
    let start = |node: &Node| {
        Apiserver::start_on_port(&node.host, &format!("{}:{port}", node.name()), port)
    };
    cluster.nodes.iter().map(start).collect()
}

fn at(cluster: &Cluster, port: u16) -> SocketAddr {
    (cluster.service.ip(), port).into()
}

#[track_caller]
fn port_status(node: &Node, name: &str) -> PortStatus {
    wait_for(&format!("{} has the port {name}", node.name()), || {
        node.status()
            .ports
            .into_iter()
            .find(|port| port.name == name)
    })
}

#[track_caller]
fn until_usable(cluster: &Cluster, name: &str, expected: &[&str]) {
    for node in &cluster.nodes {
        eventually(
            &format!("{} uses {expected:?} for {name}", node.name()),
            || {
                let backends = port_status(node, name).backends;
                backends
                    .iter()
                    .filter(|it| it.is_usable())
                    .map(|it| &it.name)
                    .eq(expected)
            },
        );
    }
}

fn set_ports(cluster: &Cluster, ports: &[&str]) {
    for node in &cluster.nodes {
        node.configure(&format!("extraPorts: [{}]", ports.join(", ")));
    }
}
