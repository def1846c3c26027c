//! Checks the backends, and reports what it concludes.

mod findings;
mod http;
mod probe;
mod renewal;
mod resolve;
mod result;
mod rise_fall;
mod tls;
mod trial;
mod validity;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};
use tracing::{info, warn};

pub use http::MAX_REPLY_BYTES;
pub use probe::Prober;
pub use result::{CheckResult, Verdict};

use crate::clock::seconds_since_1970;
use crate::config::{Backend, CheckKind, Config, Endpoint, Service};
use crate::model::{CheckReport, Finding, Health};
use renewal::Renewal;
use resolve::Lookup;
use rise_fall::RiseFall;

/// The time between looks at the certificate files, which kubeadm renews in place.
const CREDENTIALS_REFRESH: Duration = Duration::from_secs(2);

/// Whoever acts on the checks.
pub trait Observer: Clone + Send + Sync + 'static {
    fn report(&self, backend: &Backend, report: CheckReport);
    fn report_trial(&self, backend: &Backend, finding: Finding);
    /// Whether `backend` should be tried ahead of its turn.
    fn wants_trial(&self, backend: &Backend) -> bool;
    /// Takes what is wrong with the dates of the checks' own certificates, when that changes.
    fn report_credentials(&self, problems: &[String]);
    /// Whether a connection to `address` would come straight back to the observer.
    fn is_own_address(&self, address: SocketAddr) -> bool;
}

/// Checks every backend in `configs` until the sender is dropped. `prober` is made from the
/// first config. The observer must have each config before it is sent here.
pub async fn run(
    prober: Prober,
    mut configs: watch::Receiver<Arc<Config>>,
    observer: impl Observer,
) {
    let probers = watch::Sender::new(Arc::new(prober));
    let mut renewal = Renewal::default();
    let mut tasks = JoinSet::new();
    let mut running: HashMap<(String, Endpoint), AbortHandle> = HashMap::new();
    let (mut last_complaint, mut out_of_date) = (None, Vec::new());
    loop {
        let config = configs.borrow_and_update().clone();
        let complaint = renewal
            .renew(&probers, &config)
            .await
            .err()
            .map(|error| format!("{error:#}"));
        if let Some(error) = complaint.as_ref().filter(|_| complaint != last_complaint) {
            warn!("health checks keep their earlier certificates: {error}");
        }
        last_complaint = complaint;
        let problems = probers.borrow().tls.out_of_date(seconds_since_1970());
        if problems != out_of_date {
            problems.iter().for_each(|problem| warn!("{problem}"));
            observer.report_credentials(&problems);
            out_of_date = problems;
        }

        let mut former = std::mem::take(&mut running);
        for backend in &config.backends {
            let key = (backend.name.clone(), backend.address.clone());
            let task = former.remove(&key).unwrap_or_else(|| {
                tasks.spawn(watch_backend(
                    backend.clone(),
                    probers.subscribe(),
                    observer.clone(),
                ))
            });
            running.insert(key, task);
        }
        former.values().for_each(AbortHandle::abort);
        while tasks.try_join_next().is_some() {}

        let uses_files =
            config.health_check.ca_file.is_some() || config.health_check.cert_file.is_some();
        tokio::select! {
            changed = configs.changed() => if changed.is_err() { return },
            () = tokio::time::sleep(CREDENTIALS_REFRESH), if uses_files => {}
        }
    }
}

async fn watch_backend(
    backend: Backend,
    probers: watch::Receiver<Arc<Prober>>,
    observer: impl Observer,
) {
    let lookups = watch::Sender::new(resolve::lookup(&backend.address).await);
    let ready_at = watch::Sender::new(None);
    let checker = Checker {
        backend: &backend,
        rise_fall: RiseFall::new(Instant::now()),
        address: None,
        ready_at: &ready_at,
        certificate: None,
        is_local: false,
        warned_unauthorized: false,
        was_inconclusive: false,
    };
    // Side by side, so that neither slow DNS nor a slow trial delays a check.
    tokio::select! {
        _ = resolve::follow(&backend, &lookups) => {}
        _ = trial::run(&backend, probers.clone(), &ready_at, observer.clone()) => {}
        _ = checker.run(probers, &lookups, observer) => {}
    }
}

struct Checker<'a> {
    backend: &'a Backend,
    rise_fall: RiseFall,
    address: Option<SocketAddr>,
    /// Its address, while it passes its checks.
    ready_at: &'a watch::Sender<Option<SocketAddr>>,
    /// Absent until a check has seen one.
    certificate: Option<Finding>,
    is_local: bool,
    warned_unauthorized: bool,
    was_inconclusive: bool,
}

impl Checker<'_> {
    async fn run(
        mut self,
        mut probers: watch::Receiver<Arc<Prober>>,
        lookups: &watch::Sender<Lookup>,
        observer: impl Observer,
    ) -> ! {
        let mut start = Instant::now();
        loop {
            let prober = probers.borrow_and_update().clone();
            let lookup = lookups.borrow().clone();
            let result = self.check(&prober, lookup, &observer).await;
            let now = Instant::now();
            let result = match prober.settings.service {
                Service::Api => self.rise_fall.allow_for_startup(result, now),
                Service::Other(_) => result,
            };
            let change = self.rise_fall.record(&result, &prober.settings, now);
            self.note_certificate(&result, prober.settings.kind);
            self.report(&observer, now);
            self.log(change, &result);

            // A fixed rate, with no burst to make up for a delay.
            start = now.max(start + prober.settings.interval.0);
            tokio::select! {
                () = tokio::time::sleep_until(start.into()) => {}
                Ok(()) = probers.changed() => start = Instant::now(),
            }
        }
    }

    async fn check(
        &mut self,
        prober: &Prober,
        lookup: Lookup,
        observer: &impl Observer,
    ) -> CheckResult {
        let mut addresses = match lookup {
            Ok(addresses) => addresses.preferring(self.address),
            Err(result) => return *result,
        };
        addresses
            .others
            .retain(|other| !observer.is_own_address(*other));
        if observer.is_own_address(addresses.first) {
            let Some(other) = addresses.others.pop() else {
                self.address = None;
                let reason = "it is kubeha-lb's own listener, so clients would go round in a \
                              loop; give the apiserver's address and port";
                return CheckResult::new(Verdict::NotReady, "SOCKERR", reason);
            };
            addresses.first = other;
        }
        let (address, result) = prober.probe_any(&self.backend.address, &addresses).await;
        if let Some(old) = self.address.replace(address).filter(|old| *old != address) {
            info!(
                "backend {} has moved from {old} to {address}",
                self.backend.name
            );
        }
        result
    }

    fn note_certificate(&mut self, result: &CheckResult, kind: CheckKind) {
        if let Some(validity) = result.validity() {
            let met = validity.trouble_at(seconds_since_1970());
            self.certificate = Some(findings::after_certificate(self.certificate, met));
            self.is_local = result.is_local;
        } else if matches!(kind, CheckKind::Tcp | CheckKind::Http) {
            self.certificate = None;
        }
    }

    fn report(&self, observer: &impl Observer, now: Instant) {
        let report = CheckReport {
            certificate: self.certificate.unwrap_or_default(),
            is_local: self.is_local,
            ..self.rise_fall.report(self.address, now)
        };
        let ready_at = self.address.filter(|_| report.health == Health::Ready);
        observer.report(self.backend, report);
        (self.ready_at).send_if_modified(|old| std::mem::replace(old, ready_at) != ready_at);
    }

    fn log(&mut self, change: Option<Health>, result: &CheckResult) {
        let (name, reason) = (&self.backend.name, &result.reason);
        match change {
            Some(Health::Ready) => info!("backend {name} is ready"),
            Some(Health::Silent) => warn!("backend {name} is silent: {reason}"),
            Some(_) if result.verdict == Verdict::Ready => info!("backend {name} answers again"),
            Some(_) => warn!("backend {name} is not ready: {reason}"),
            None => {}
        }
        let is_inconclusive = result.verdict == Verdict::Inconclusive;
        if (is_inconclusive && !self.was_inconclusive)
            || (result.is_unauthorized() && !self.warned_unauthorized)
        {
            warn!("backend {name}: {reason}");
        }
        self.was_inconclusive = is_inconclusive;
        self.warned_unauthorized |= result.is_unauthorized();
    }
}
