//! Three nodes with one config, each running either a release or this build.

use std::fs;
use std::path::{Path, PathBuf};

use kubeha_lb::model::{Channel, Health};
use lab::{Apiserver, Cluster, eventually, run};
use serde_json::json;

/// The backend that is drained and weighted, so that no client of the other two has to move.
pub const SPARE: &str = "spare";

pub struct Site {
    pub release: PathBuf,
    pub current: PathBuf,
    _apiservers: Vec<Apiserver>,
    pub cluster: Cluster,
}

impl Site {
    /// All run the release. The backends have hosts of their own, which a power cut spares.
    pub fn start(release: &Path, current: &Path) -> Self {
        let are_same = fs::read(release).unwrap() == fs::read(current).unwrap();
        assert!(!are_same, "{} is this build", release.display());
        let cluster = Cluster::builder(3).without_apiservers().build();
        let hosts = [("api1", 21), ("api2", 22), (SPARE, 23)]
            .map(|(name, number)| cluster.lab.host(name, number));
        let backends = hosts
            .each_ref()
            .map(|host| json!({"name": host.name(), "address": host.address()}));
        let apiservers = hosts.iter().map(Apiserver::start).collect();
        for node in &cluster.nodes {
            node.merge_config(json!({"backends": backends}));
            node.set_binary(release);
            node.start();
        }
        let site = Self {
            release: release.to_owned(),
            current: current.to_owned(),
            _apiservers: apiservers,
            cluster,
        };
        site.settle();
        site
    }

    /// Waits for one holder, every peer channel and every backend. Returns the holder.
    #[track_caller]
    pub fn settle(&self) -> usize {
        for node in &self.cluster.nodes {
            let what = format!("{} has its peers and backends, and no alarm", node.name());
            eventually(&what, || {
                let status = node.status();
                let (mut peers, mut backends) = (status.peers.iter(), status.backends.iter());
                peers.all(|peer| peer.channel == Channel::Up)
                    && backends.all(|backend| backend.health == Health::Ready)
                    && status.alarms.is_empty()
            });
            let running = fs::read_link(format!("/proc/{}/exe", node.status().pid));
            assert_eq!(running.unwrap(), node.binary());
        }
        self.cluster.settle()
    }

    /// The node whose version no other has, and another. Any two will do if all are alike.
    pub fn odd_one_out(&self) -> (usize, usize) {
        let binary = |index: usize| self.cluster.nodes[index % 3].binary();
        let odd = (0..3).find(|index| binary(index + 1) == binary(index + 2));
        let odd = odd.expect("two of three nodes share a version");
        (odd, (odd + 1) % 3)
    }

    /// Runs a command on a node with the version that its daemon does not have.
    #[track_caller]
    pub fn foreign_cli(&self, node: usize, arguments: &[&str]) -> String {
        let node = &self.cluster.nodes[node];
        let is_released = node.binary() == self.release;
        let binary = if is_released {
            &self.current
        } else {
            &self.release
        };
        run(&mut node.command_with(binary, arguments)).success()
    }

    #[track_caller]
    pub fn move_vip_to(&self, node: usize) {
        let holder = self.settle();
        if holder != node {
            let name = self.cluster.nodes[node].name();
            self.foreign_cli(holder, &["step-down", "--to", name]);
            assert_eq!(self.settle(), node);
        }
    }
}
