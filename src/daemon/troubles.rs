//! The alarms and log lines for backends that fail clients, and for the checks' own certificates.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tracing::{info, warn};

use crate::model::{Alarm, AlarmKind, Trouble};
use crate::pool::{Complaint, Pool};

/// The least time between two reports of moved clients, since any client can cause one.
const MOVES_INTERVAL: Duration = Duration::from_secs(60);

pub(super) struct Troubles {
    pool: Arc<Pool>,
    /// What is wrong with the dates of `healthCheck.certFile` and `caFile`.
    pub credentials: watch::Sender<Vec<String>>,
    logged: Vec<Complaint>,
    logged_moves: BTreeMap<String, u64>,
    next_moves: Instant,
}

impl Troubles {
    pub fn new(pool: Arc<Pool>) -> Self {
        Self {
            pool,
            credentials: watch::Sender::default(),
            logged: Vec::new(),
            logged_moves: BTreeMap::new(),
            next_moves: Instant::now(),
        }
    }

    pub fn alarms(&self) -> Vec<Alarm> {
        let alarm = |kind, message| Alarm { kind, message };
        let backends = self.complaints().into_iter();
        let backends = backends.map(|one| alarm(AlarmKind::BackendFailsClients, describe(&one)));
        let files = self.credentials.borrow().clone().into_iter();
        let files = files.map(|problem| alarm(AlarmKind::CheckCertificate, problem));
        backends.chain(files).collect()
    }

    /// Logs what has changed since the last call.
    pub fn log(&mut self) {
        let complaints = self.complaints();
        for new in complaints.iter().filter(|one| !self.logged.contains(one)) {
            warn!("{}", describe(new));
        }
        for Complaint {
            backend, trouble, ..
        } in &self.logged
        {
            if complaints.iter().all(|one| one.backend != *backend) {
                info!(
                    "backend {backend} no longer shows the trouble {}",
                    trouble.label()
                );
            }
        }
        self.logged = complaints;
        self.log_moves(Instant::now());
    }

    fn log_moves(&mut self, now: Instant) {
        if now < self.next_moves {
            return;
        }
        let moves = self.pool.decide(|balancer| balancer.clients_moved());
        for (backend, total) in &moves {
            let count = total.saturating_sub(*self.logged_moves.get(backend).unwrap_or(&0));
            if count > 0 {
                let noun = if count == 1 { "client" } else { "clients" };
                warn!(
                    "moved {count} {noun} away from backend {backend}, where their connections \
                     kept being reset or stalling; set `log.access` to see which"
                );
                self.next_moves = now + MOVES_INTERVAL;
            }
        }
        self.logged_moves = moves;
    }

    fn complaints(&self) -> Vec<Complaint> {
        (self.pool).decide(|balancer| balancer.complaints(Instant::now()))
    }
}

fn describe(complaint: &Complaint) -> String {
    let state = match complaint.trouble {
        _ if complaint.is_out => "is out",
        Trouble::StallsClients | Trouble::ResetsClients => "loses the clients that it fails",
        _ => "stays in use for want of a better one",
    };
    let (backend, why) = (&complaint.backend, complaint.trouble.cause_and_fix());
    format!("backend {backend} {state}: {why}")
}
