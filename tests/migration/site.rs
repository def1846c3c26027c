//! Three masters that start with haproxy and keepalived, and the steps that replace them.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use lab::{Cluster, Lab, Node, VIP, eventually};

use super::incumbent::Incumbent;

const HAPROXY: &str = include_str!("../import/samples/haproxy.cfg");
const POD: &str = include_str!("../import/samples/keepalived-pod.yaml");

/// The keepalived.conf that the image of `POD` runs with.
const POD_KEEPALIVED: &str = "
vrrp_instance VI_1 {
  state BACKUP
  nopreempt
  interface eth0
  virtual_router_id 51
  priority 100
  authentication {
    auth_type PASS
    auth_pass quince
  }
  unicast_peer {
    192.0.2.11
    192.0.2.12
    192.0.2.13
  }
  virtual_ipaddress {
    192.0.2.100
  }
}";

#[derive(Clone, Copy)]
pub enum Preemption {
    On,
    Off,
}

pub struct Site {
    incumbents: [Option<Incumbent>; 3],
    keepalived_files: [String; 3],
    pub cluster: Cluster,
}

impl Site {
    /// Static pods: unicast, a password, equal priorities and no preemption.
    pub fn with_static_pods() -> Self {
        let lab = Lab::new();
        let files = [("haproxy.cfg", HAPROXY), ("keepalived.yaml", POD)];
        let files = files.map(|(name, text)| lab.scratch().write(name, text));
        Self::start(lab, &[], &files, [POD_KEEPALIVED; 3].map(str::to_owned))
    }

    /// Packages: multicast, and a file for each master, which differ in priority.
    pub fn with_multicast(preemption: Preemption) -> Self {
        let lab = Lab::new();
        let texts = [150, 140, 100].map(|priority| {
            let role = match (preemption, priority) {
                (Preemption::On, 150) => "state MASTER",
                (Preemption::On, _) => "state BACKUP",
                (Preemption::Off, _) => "state BACKUP\n nopreempt",
            };
            format!(
                "vrrp_instance API {{\n {role}\n interface eth0\n virtual_router_id 60\n \
                 priority {priority}\n virtual_ipaddress {{\n  {VIP}/24\n }}\n}}\n"
            )
        });
        let mut files = vec![lab.scratch().write("haproxy.cfg", HAPROXY)];
        for (number, text) in (1..).zip(&texts) {
            files.push(
                lab.scratch()
                    .write(&format!("copies/cp{number}/keepalived.conf"), text),
            );
        }
        let nodes = ["--node", "cp1=192.0.2.11,cp2=192.0.2.12,cp3=192.0.2.13"];
        Self::start(lab, &nodes, &files, texts)
    }

    fn start(lab: Lab, flags: &[&str], files: &[PathBuf], keepalived_files: [String; 3]) -> Self {
        let mut site = Self {
            cluster: imported_cluster(lab, flags, files, 8443),
            incumbents: Default::default(),
            keepalived_files,
        };
        // Started together, keepaliveds of equal priority would all claim at first.
        site.start_old(0);
        assert_eq!(site.cluster.holder(), 0);
        site.start_old(1);
        site.start_old(2);
        site
    }

    pub fn start_old(&mut self, index: usize) {
        let host = &self.cluster.nodes[index].host;
        self.incumbents[index] = Some(Incumbent::start(
            host,
            HAPROXY,
            &self.keepalived_files[index],
        ));
    }

    /// keepalived goes first, so that the VIP leaves before its listener does.
    pub fn replace(&mut self, index: usize) {
        let old = self.incumbents[index].take().expect("it runs the old pair");
        old.keepalived.stop();
        self.wait_until_another_holds(index);
        old.haproxy.stop();
        old.assert_accepted_every_advertisement();
        start_and_wait(&self.cluster.nodes[index]);
    }

    pub fn stop_new(&self, index: usize) {
        assert!(self.cluster.nodes[index].process().stop().success());
        self.wait_until_another_holds(index);
    }

    fn wait_until_another_holds(&self, index: usize) {
        let cluster = &self.cluster;
        eventually("another node serves the VIP", || {
            matches!(cluster.holders()[..], [holder] if holder != index)
                && cluster.client().backend(cluster.service).is_ok()
        });
    }
}

/// Three masters with apiservers, and the config that the real command makes of `files`.
pub fn imported_cluster(lab: Lab, flags: &[&str], files: &[PathBuf], port: u16) -> Cluster {
    let mut import = Command::new(lab::binary());
    let config = lab::run(import.arg("import").args(flags).args(files)).success();
    let config: serde_json::Value = serde_saphyr::from_str(&config).unwrap();
    let node = |number: u8| {
        Node::new(
            lab.host(&format!("cp{number}"), 10 + number),
            config.clone(),
            true,
        )
    };
    Cluster {
        nodes: (1..=3).map(node).collect(),
        client_host: lab.host("client", 50),
        service: SocketAddr::new(VIP, port),
        lab,
    }
}

pub fn start_and_wait(node: &Node) {
    node.start();
    node.cli(&["status", "--wait-ready"]).success();
}
