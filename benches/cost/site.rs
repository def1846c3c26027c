//! Three nodes with a VIP and a backend each, and a network of routed clients.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;

use kubeha_lb::model::Forwarding;
use lab::{Cluster, Host, Node, Process, eventually};
use rustix::net::{AddressFamily, SendFlags, SocketType, netlink};

use crate::backend;
use crate::contender::{Contender, forget_closed_connections};

pub const KUBELETS: usize = 5000;
pub const CONNECTIONS_EACH: usize = 3;
const CLIENT_NETWORK: &str = "198.18.0.0/15";
/// What kube-proxy makes every packet of a node pay for, without its services.
const CONNTRACK_AND_NAT: &str = "table ip node {
    chain forward { type filter hook forward priority 0; ct state invalid drop; }
    chain prerouting { type nat hook prerouting priority -100; }
    chain output { type nat hook output priority -100; }
    chain postrouting { type nat hook postrouting priority 100; }
}";

pub fn client(number: usize) -> Ipv4Addr {
    Ipv4Addr::from_bits(0xc612_0001 + number as u32)
}

pub fn apiserver_address(node: &Node) -> SocketAddr {
    (node.host.address(), 6443).into()
}

/// A peer that runs on the holder shares its VIP.
pub fn on_the_vip(cluster: &Cluster, peer: &Contender) -> SocketAddr {
    (cluster.service.ip(), peer.address.port()).into()
}

/// Returns the holder.
pub fn start_daemons(cluster: &Cluster) -> usize {
    cluster.nodes.iter().for_each(Node::start);
    let holder = cluster.settle();
    eventually("every backend is ready", || {
        let mut backends = cluster.nodes.iter().flat_map(|node| node.status().backends);
        backends.all(|one| one.is_usable())
    });
    holder
}

pub struct Site {
    pub cluster: Cluster,
    path: Forwarding,
    holder: usize,
    _backends: Vec<Process>,
}

impl Site {
    pub fn start(path: Forwarding, binary: &Path) -> Self {
        let mut builder = Cluster::builder(3).without_apiservers();
        builder = builder.yaml(&format!("forwarding: {path}"));
        let cluster = builder.build();
        let clients = &cluster.client_host;
        clients.ip(&format!("route add local {CLIENT_NETWORK} dev lo"));
        forget_closed_connections(clients);
        let route = format!("route add {CLIENT_NETWORK} via {}", clients.address());
        let prepare = |node: &Node| {
            node.set_binary(binary);
            node.host.ip(&route);
            node.host.nft(CONNTRACK_AND_NAT);
            if path == Forwarding::Relay {
                // A direct site's daemons would make the kernel build events in every namespace.
                node.host.sysctl("netfilter/nf_conntrack_events", "0");
            }
            forget_closed_connections(&node.host);
            backend::spawn(&node.host, apiserver_address(node))
        };
        let site = Self {
            _backends: cluster.nodes.iter().map(prepare).collect(),
            holder: start_daemons(&cluster),
            path,
            cluster,
        };
        eventually("every node uses the path", || site.is_on_its_path());
        site
    }

    pub fn holder(&self) -> &Node {
        &self.cluster.nodes[self.holder]
    }

    pub fn backup(&self) -> &Node {
        &self.cluster.nodes[(self.holder + 1) % 3]
    }

    pub fn roles(&self) -> [(&'static str, Arc<Process>); 2] {
        [("holder", self.holder()), ("backup", self.backup())]
            .map(|(role, node)| (role, node.process()))
    }

    /// Figures taken across a move of the VIP or a change of path would be of something else.
    pub fn assert_unchanged(&self) {
        assert_eq!(self.cluster.holders(), [self.holder], "the VIP moved");
        assert!(self.is_on_its_path(), "{}", self.holder().log());
    }

    /// Does now what the nodes' conntrack would do once the entries expire.
    pub fn empty_conntrack(&self) {
        let nodes = self.cluster.nodes.iter();
        nodes.for_each(|node| empty_conntrack(&node.host));
    }

    fn is_on_its_path(&self) -> bool {
        let mut nodes = self.cluster.nodes.iter();
        nodes.all(|node| node.status().forwarding.path == self.path)
    }
}

/// As `conntrack -F`, whose start would cost more than the work that is measured.
fn empty_conntrack(host: &Host) {
    const LENGTH: u32 = 20;
    const DELETE: u16 = (libc::NFNL_SUBSYS_CTNETLINK as u16) << 8 | 2;
    let request = [
        &LENGTH.to_ne_bytes()[..],
        &DELETE.to_ne_bytes(),
        &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
        &[0; 12],
    ];
    let sent = host.run(|| {
        let protocol = Some(netlink::NETFILTER);
        let socket = rustix::net::socket(AddressFamily::NETLINK, SocketType::RAW, protocol)?;
        rustix::net::send(socket, &request.concat(), SendFlags::empty())
    });
    sent.expect("the host has conntrack");
}
