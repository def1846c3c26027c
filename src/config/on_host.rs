//! What a config means on one host.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use super::{Backend, Config, Host, Service};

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
        let extra = self.extra_ports.iter_mut();
        let extra = extra.filter_map(|extra| extra.health_check.as_mut());
        let checks = [&mut self.health_check].into_iter().chain(extra);
        let of_checks =
            checks.flat_map(|it| [&mut it.ca_file, &mut it.cert_file, &mut it.key_file]);
        [&mut self.secret_file]
            .into_iter()
            .chain(of_checks)
            .flatten()
    }

    /// Whether `port` is left to an apiserver that may run on the host with the `local` addresses,
    /// so that the VIP's connections must be intercepted. Any program may want one of the other ports.
    pub fn intercepts_on(&self, local: &[IpAddr]) -> bool {
        let may_be_here = |backend: &Backend| match backend.address.host {
            Host::Ip(ip) => ip.is_loopback() || local.contains(&ip),
            Host::Name(_) => true,
        };
        let mut on_our_port = self
            .backends
            .iter()
            .filter(|it| it.address.port == self.port);
        let will_be_here = self.awaits_backends() && self.shares_port_with_backends();
        !self.vip.is_empty()
            && (self.service != Service::Api || will_be_here || on_our_port.any(may_be_here))
    }
}
