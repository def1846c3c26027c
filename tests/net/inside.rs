//! Keeps a mechanism inside one host of the lab.

use std::net::IpAddr;
use std::time::Duration;

use kubeha_lb::net::{Link, Netlink};
use lab::{Host, INTERFACE, PATIENCE};
use tokio::runtime::{Builder, Runtime};

/// Long enough for a packet that was going to arrive to do so.
pub const MOMENT: Duration = Duration::from_millis(300);

/// Every use runs inside the host, since a mechanism may open further sockets.
pub struct Inside<T> {
    value: T,
    runtime: Runtime,
    host: Host,
}

impl<T: Send + Sync> Inside<T> {
    pub fn open(host: &Host, open: impl FnOnce(&Link) -> T + Send) -> Self {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let link = link(host);
        let value = host.run(|| runtime.block_on(async { open(&link) }));
        let host = host.clone();
        Self {
            value,
            runtime,
            host,
        }
    }

    pub fn with<R: Send>(&self, work: impl FnOnce(&T) -> R + Send) -> R {
        self.host.run(|| work(&self.value))
    }

    #[track_caller]
    pub fn wait<R: Send>(&self, work: impl AsyncFnOnce(&T) -> R + Send) -> R {
        self.within(PATIENCE, work).expect("nothing arrived")
    }

    pub fn within<R: Send>(
        &self,
        limit: Duration,
        work: impl AsyncFnOnce(&T) -> R + Send,
    ) -> Option<R> {
        self.with(|value| {
            let limited = async { tokio::time::timeout(limit, work(value)).await.ok() };
            self.runtime.block_on(limited)
        })
    }
}

pub fn netlink(host: &Host) -> Netlink {
    host.run(Netlink::open).unwrap()
}

pub fn link(host: &Host) -> Link {
    netlink(host).link_named(INTERFACE).unwrap()
}

/// Leases `vip` for longer than any test, and waits until the kernel routes it.
pub fn hold(host: &Host, vip: IpAddr) {
    let hour = Duration::from_secs(3600);
    netlink(host).lease(&link(host), vip.into(), hour).unwrap();
    lab::eventually("the VIP is local", || {
        host.ip(&format!("route get {vip}")).starts_with("local")
    });
}

pub fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}
