//! What the readers report, in terms that no longer depend on the original's grammar.

use std::net::IpAddr;

use super::variables::Variables;
use super::warning::{Place, Warnings};
use crate::config::{Config, Secret, Vip, Vrrp};

#[derive(Debug, Default)]
pub struct Inventory {
    pub proxies: Vec<Proxy>,
    pub routers: Vec<Router>,
    pub pages: Vec<Page>,
    /// From a kubeha-lb config among the files, for its secret.
    pub earlier_config: Option<Config>,
    pub variables: Variables,
    /// Pods that read their settings from a file on the host.
    pub mounted_files: Vec<MountedFile>,
    /// Those that hold whichever proxy and router are chosen.
    pub warnings: Warnings,
}

/// A listener and the servers behind it.
#[derive(Debug)]
pub struct Proxy {
    /// What `--proxy` calls it.
    pub name: String,
    /// The name of its servers as a group, which `--proxy` also takes.
    pub pool: String,
    pub place: Place,
    pub binds: Vec<Bind>,
    /// Only the balancer's settings count.
    pub settings: Config,
    /// Set where the original found its servers on the nodes by itself, on this port.
    pub apiserver_port: Option<u16>,
    /// Those that hold if it is chosen.
    pub warnings: Warnings,
}

#[derive(Debug, Clone)]
pub struct Bind {
    pub place: Place,
    /// Absent: every address.
    pub address: Option<IpAddr>,
    pub port: u16,
}

/// One host's part in holding a VIP.
#[derive(Debug)]
pub struct Router {
    /// What `--instance` calls it.
    pub name: String,
    pub place: Place,
    pub vips: Vec<Vip>,
    pub interface: Option<String>,
    /// Absent where the original doesn't speak VRRP.
    pub vrrp: Option<Vrrp>,
    /// What the file calls its host, which may be a mere label.
    pub host: Option<String>,
    pub own_address: Option<IpAddr>,
    pub peers: Vec<IpAddr>,
    /// Those that hold if it is chosen.
    pub warnings: Warnings,
}

impl Router {
    pub fn new(name: &str, place: &Place) -> Self {
        Self {
            name: name.to_owned(),
            place: place.clone(),
            vips: Vec::new(),
            interface: None,
            vrrp: None,
            host: None,
            own_address: None,
            peers: Vec::new(),
            warnings: Warnings::default(),
        }
    }

    pub fn priority(&self) -> Option<u8> {
        self.vrrp.as_ref().map(|vrrp| vrrp.priority)
    }

    pub fn holds(&self, ip: IpAddr) -> bool {
        self.vips.iter().any(|vip| vip.ip == ip)
    }
}

/// An HTTP listener on which haproxy reported about itself.
#[derive(Debug)]
pub struct Page {
    pub name: String,
    pub bind: Bind,
    /// Whether the listener also has servers behind it.
    pub shares_listener: bool,
    pub stats_path: Option<String>,
    pub monitor_path: Option<String>,
    pub login: Option<(String, Secret)>,
    /// Those that hold if it is chosen.
    pub warnings: Warnings,
}

#[derive(Debug)]
pub struct MountedFile {
    pub place: Place,
    pub program: Program,
    pub host_path: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Program {
    Haproxy,
    Keepalived,
}
