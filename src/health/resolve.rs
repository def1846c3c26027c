//! Turns a backend's host name into addresses, again and again.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::sync::watch;
use tracing::{info, warn};

use super::{CheckResult, Verdict};
use crate::config::{Backend, Endpoint};
use crate::sys;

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
    let obstacle = sys::static_glibc_version().and_then(missing_resolver);
    if let (None, Some(cause)) = (endpoint.socket_addr(), obstacle) {
        let reason = format!("cannot resolve {host}: {cause}");
        return Err(Box::new(CheckResult::new(
            Verdict::NotReady,
            "SOCKERR",
            reason,
        )));
    }
    let found = tokio::net::lookup_host((host.as_str(), endpoint.port)).await;
    let mut found = found.map_err(|error| failure(error.to_string()))?;
    let first = found.next().ok_or_else(|| failure("no address".into()))?;
    let others = found.take(MAX_ADDRESSES - 1).collect();
    Ok(Addresses { first, others })
}

/// Before 2.34, a static glibc loads its resolvers from the host. The pod has none, and those of
/// another version can crash it, so such a build must not try.
fn missing_resolver(glibc: &str) -> Option<String> {
    let numbers: Vec<u32> = glibc
        .split('.')
        .map_while(|part| part.parse().ok())
        .collect();
    (numbers[..] < [2, 34][..]).then(|| {
        format!(
            "this binary holds glibc {glibc}, which has no resolver built in; use an IP address, \
             or a kubeha-lb that was built on glibc 2.34 or later"
        )
    })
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_glibc_before_2_34_is_kept_from_looking_up_names() {
        for old in ["2.9", "2.17", "2.33.9000"] {
            assert!(missing_resolver(old).unwrap().contains(old));
        }
        for new in ["2.34", "2.41.9000", "2.100", "3.0"] {
            assert_eq!(missing_resolver(new), None);
        }
    }
}
