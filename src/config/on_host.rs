//! What a config means on one host.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use super::{Backend, Config, Host};

impl Config {
    /// Resolves relative paths against the directory of the config file, so that they mean the
    /// same wherever a command is run from.
    pub fn anchor_paths(&mut self, directory: &Path) {
        for path in self.named_files_mut() {
            *path = directory.join(&*path);
        }
        self.admin.socket = directory.join(&self.admin.socket);
    }

    /// The settings behind [`Self::named_files`].
    pub fn named_files_mut(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let check = &mut self.health_check;
        let files = [
            &mut self.secret_file,
            &mut check.ca_file,
            &mut check.cert_file,
            &mut check.key_file,
        ];
        files.into_iter().flatten()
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
