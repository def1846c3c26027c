//! Turns a backend's host name into addresses, again and again.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::sync::watch;
use tracing::{info, warn};

use super::{CheckResult, Verdict};
use crate::config::{Backend, Endpoint};

/// The time between lookups of a name. The system's resolver doesn't tell a record's lifetime.
const REFRESH: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(1);
const MAX_ADDRESSES: usize = 8;

#[derive(Debug, Clone)]
pub(super) struct Addresses {
    pub first: SocketAddr,
    pub others: Vec<SocketAddr>,
}

impl Addresses {
    /// Puts the address in use first, so that a rotating DNS answer moves no connection.
    pub fn preferring(mut self, current: Option<SocketAddr>) -> Self {
        if let Some(other) = self.others.iter_mut().find(|one| Some(**one) == current) {
            std::mem::swap(other, &mut self.first);
        }
        self
    }
}

pub(super) type Lookup = Result<Addresses, Box<CheckResult>>;

pub(super) async fn lookup(endpoint: &Endpoint) -> Lookup {
    let host = endpoint.host.to_string();
    let failure = |cause: String| {
        let reason = format!("cannot resolve {host}: {cause}; check DNS, or use an IP address");
        Box::new(CheckResult::new(Verdict::NotReady, "SOCKERR", reason))
    };
    let found = tokio::net::lookup_host((host.as_str(), endpoint.port)).await;
    let mut found = found.map_err(|error| failure(error.to_string()))?;
    let first = found.next().ok_or_else(|| failure("no address".into()))?;
    let others = found.take(MAX_ADDRESSES - 1).collect();
    Ok(Addresses { first, others })
}

/// Keeps `latest` fresh. A failed lookup leaves known addresses in use: DNS may well depend on
/// the cluster that we serve.
pub(super) async fn follow(backend: &Backend, latest: &watch::Sender<Lookup>) -> ! {
    let name = &backend.name;
    let mut is_stale = false;
    if backend.address.socket_addr().is_some() {
        std::future::pending::<()>().await;
    }
    loop {
        let is_known = latest.borrow().is_ok();
        tokio::time::sleep(if is_known { REFRESH } else { RETRY }).await;
        match lookup(&backend.address).await {
            Err(failure) if is_known => {
                if !std::mem::replace(&mut is_stale, true) {
                    warn!("backend {name} keeps its last address: {}", failure.reason);
                }
            }
            result => {
                if std::mem::take(&mut is_stale) {
                    info!("backend {name} resolves again");
                }
                latest.send_modify(|latest| *latest = result);
            }
        }
    }
}
