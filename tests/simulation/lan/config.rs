//! The cluster's config file, which a node reads when it starts or reloads.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use kubeha_lb::config::{Config, Identity, Node, OneOrMany, Period, Secret, Vrrp};

use super::address;

pub const VIP: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(192, 0, 2, 100));

#[derive(Debug, Clone)]
pub struct ConfigFile {
    pub priorities: Vec<u8>,
    /// Which hosts are in `nodes`, or `None` for a file without `nodes`.
    pub listed: Option<Vec<bool>>,
    /// `nodes: auto`, whatever `listed` says.
    pub is_auto: bool,
    pub vrrp: Vrrp,
}

impl ConfigFile {
    pub fn new(priorities: &[u8]) -> Self {
        Self {
            priorities: priorities.to_vec(),
            listed: Some(vec![true; priorities.len()]),
            is_auto: false,
            vrrp: Vrrp::default(),
        }
    }

    pub fn use_version_2(&mut self, password: &str) {
        (self.vrrp.version, self.vrrp.password) = (2, Some(Secret::new(password)));
        self.set_interval(Duration::from_secs(1));
    }

    pub fn interval(&self) -> Duration {
        self.vrrp.advert_interval.0
    }

    pub fn set_interval(&mut self, interval: Duration) {
        self.vrrp.advert_interval = Period(interval);
    }

    pub fn set_listed(&mut self, node: usize, is_listed: bool) {
        if let Some(listed) = &mut self.listed {
            listed[node] = is_listed;
        }
    }

    pub fn is_removed(&self, node: usize) -> bool {
        self.listed.as_ref().is_some_and(|listed| !listed[node])
    }

    /// A daemon keeps its own entry, even when the file has lost it.
    pub fn read_on(&self, me: usize) -> Arc<Config> {
        let is_kept =
            |node: &usize| self.listed.is_some() && (*node == me || !self.is_removed(*node));
        let entry = |node: usize| Node {
            priority: Some(self.priorities[node]),
            ..Node::new(name(node), address(node))
        };
        Arc::new(Config {
            vip: OneOrMany(vec![VIP.into()]),
            nodes: (0..self.priorities.len())
                .filter(is_kept)
                .map(entry)
                .collect(),
            vrrp: Vrrp {
                priority: self.priorities[me],
                ..self.vrrp.clone()
            },
            ..Config::default()
        })
    }
}

pub fn identity(node: usize, config: &Config) -> Identity {
    Identity {
        name: name(node),
        node: config.node(&name(node)).cloned(),
    }
}

pub fn name(node: usize) -> String {
    format!("cp{node}")
}
