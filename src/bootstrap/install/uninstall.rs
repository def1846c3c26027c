//! Removes the static pod, and makes sure that nothing of it stays on the network.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::ensure;

use super::change::reload_systemd;
use super::node::{self, ARCHIVE, BINARY, CRIO_DROP_IN, MANIFEST};
use super::running::owner_of;
use super::runtime::Runtime;
use super::staging::failure;
use super::{Action, Outcome, farewell, tables};
use crate::bootstrap::Root;
use crate::config::{self, Config};
use crate::net::{LinkAddress, Netlink};
use crate::stored::StateDirectory;

/// Longer than the lease of a VIP whose daemon was killed.
const LEASE_WAIT: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct UninstallOptions<'a> {
    pub root: &'a Root,
    /// That of the config which the command was given.
    pub state: &'a StateDirectory,
    /// Also removes the binary and the config.
    pub purge: bool,
    /// How long the kubelet gets to stop the pod.
    pub timeout: Duration,
    pub dry_run: bool,
}

pub fn uninstall(config: &Config, options: &UninstallOptions) -> anyhow::Result<Outcome> {
    let root = options.root;
    let mut outcome = Outcome::new(options.dry_run, None);
    outcome.warnings = node::stray_manifests(root);
    let image = node::installed_image(root);
    let acts_on_host = root.is_host() && !options.dry_run;
    let _lock = acts_on_host.then(node::lock).transpose()?;
    let socket = options.state.socket_in_use(&config.admin.socket);
    let daemon = acts_on_host.then(|| Daemon::at(&socket));
    remove(&root.join(MANIFEST), &mut outcome)?;
    if let Some(daemon) = daemon {
        ensure!(
            wait_until(options.timeout, || daemon.has_ended()),
            "the manifest is gone, but the daemon still runs after {}; start the kubelet, which \
             stops the pod, or stop whatever else runs kubeha-lb, then repeat this",
            config::Period(options.timeout)
        );
        tables::remove(config, &mut outcome)?;
        clear_vips(config, &mut outcome)?;
        for runtime in Runtime::present(config.kubeadm.cri_socket.as_deref()) {
            image.iter().for_each(|image| runtime.unpin(image));
        }
    } else if root.is_host() {
        tables::foresee(config, &mut outcome);
    }
    if root.is_host() {
        let pod_state = node::pod_state(root);
        let has_members = options.state.members(config).is_some();
        farewell::say(
            config,
            if has_members {
                options.state
            } else {
                &pod_state
            },
            &mut outcome,
        )?;
    }
    remove(&root.join(ARCHIVE), &mut outcome)?;
    let has_drop_in = root.join(CRIO_DROP_IN).exists();
    remove(&root.join(CRIO_DROP_IN), &mut outcome)?;
    if has_drop_in && acts_on_host {
        reload_systemd();
    }
    // It holds secrets, and drains that a later cluster must not find.
    remove(node::pod_state(root).path(), &mut outcome)?;
    if root.is_host() && options.state.path() != node::pod_state(root).path() {
        remove(options.state.path(), &mut outcome)?;
    }
    if options.purge {
        remove(&root.join(config::DEFAULT_PATH), &mut outcome)?;
        remove(
            &root
                .join(config::DEFAULT_PATH)
                .with_added_extension("refused"),
            &mut outcome,
        )?;
        remove(&root.join(BINARY), &mut outcome)?;
    }
    Ok(outcome)
}

fn remove(path: &Path, outcome: &mut Outcome) -> anyhow::Result<()> {
    let removed = match outcome.dry_run {
        true => path.symlink_metadata().map(drop),
        false if path.is_dir() => fs::remove_dir_all(path),
        false => fs::remove_file(path),
    };
    match removed {
        Ok(()) => outcome.record(path.display(), Action::Remove),
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        Err(error) => return Err(failure("remove", path, error)),
    }
    Ok(())
}

/// A daemon that ends in good order has done this itself. One that was killed has not.
fn clear_vips(config: &Config, outcome: &mut Outcome) -> anyhow::Result<()> {
    // Our VIP is a lease, and expires. One that stays is another program's, as when keepalived
    // has taken over in a rollback, and deleting it would cut off the cluster.
    let (netlink, vips) = (Netlink::open()?, config.vip_addresses());
    let is_leased = |own: &LinkAddress| vips.contains(&own.ip) && own.is_lease();
    wait_until(LEASE_WAIT, || {
        !netlink
            .addresses()
            .is_ok_and(|all| all.iter().any(is_leased))
    });
    let addresses = netlink.addresses()?;
    for vip in config.vip.iter() {
        let copies = || addresses.iter().filter(|own| own.ip == vip.ip);
        if copies().next().is_some() {
            outcome.warnings.push(format!(
                "another program keeps {} on this host, so it was left; if none should, \
                 remove it with `ip address delete`",
                vip.ip
            ));
        }
        if !copies().any(LinkAddress::is_lease) {
            netlink.remove_subnet_route(*vip)?;
        }
    }
    Ok(())
}

struct Daemon<'a> {
    socket: &'a Path,
    /// It may close its socket before it has handed over the VIP.
    process: Option<PathBuf>,
}

impl<'a> Daemon<'a> {
    fn at(socket: &'a Path) -> Self {
        let process =
            owner_of(socket).map(|id| format!("/proc/{}/exe", id.as_raw_nonzero()).into());
        Self { socket, process }
    }

    fn has_ended(&self) -> bool {
        // A process that has ended but is not yet reaped has no `exe`.
        let is_running = |process: &PathBuf| process.read_link().is_ok();
        !self.process.as_ref().is_some_and(is_running) && UnixStream::connect(self.socket).is_err()
    }
}

fn wait_until(limit: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() >= limit {
            return false;
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    true
}
