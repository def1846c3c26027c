//! What a config means on one host.

use std::net::IpAddr;
use std::path::Path;

use super::{Backend, Config, Host};

impl Config {
    /// Resolves relative paths against the directory of the config file, so that they mean the
    /// same wherever a command is run from.
    pub fn anchor_paths(&mut self, directory: &Path) {
        let check = &mut self.health_check;
        let optional = [
            &mut self.secret_file,
            &mut check.ca_file,
            &mut check.cert_file,
            &mut check.key_file,
        ];
        for path in optional
            .into_iter()
            .flatten()
            .chain([&mut self.admin.socket])
        {
            *path = directory.join(&*path);
        }
    }

    /// Whether `port` is left to an apiserver that may run on the host with the `local` addresses,
    /// so that the VIP's connections must be intercepted.
    pub fn intercepts_on(&self, local: &[IpAddr]) -> bool {
        let may_be_here = |backend: &Backend| match backend.address.host {
            Host::Ip(ip) => ip.is_loopback() || local.contains(&ip),
            Host::Name(_) => true,
        };
        let mut on_our_port = self
            .backends
            .iter()
            .filter(|it| it.address.port == self.port);
        !self.vip.is_empty() && on_our_port.any(may_be_here)
    }
}
