//! The election's thread, which connects the state machine to sockets and a clock.

mod alarms;
mod driver;
mod screen;
mod timer;
mod watchdog;
mod wire;
mod witness;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::{mpsc, watch};

use self::driver::Driver;
pub(super) use self::watchdog::Watchdog;
use super::identity::{Identity, Seat};
use super::process;
use crate::config::Config;
use crate::election::{Event, Mac, Reason};
use crate::model::{Alarm, Role};
use crate::proxy::Proxy;

pub(super) struct Keeper {
    orders: mpsc::UnboundedSender<Order>,
    report: watch::Receiver<Report>,
}

enum Order {
    Tell(Event),
    Configure(Arc<Config>),
}

/// What the rest of the daemon has to act on.
#[derive(Debug, Clone, Copy)]
pub(super) enum Notice {
    /// The role, the holder or the will to hold has changed, and the host is as the role says.
    Changed(Role),
    AskToTakeOver(IpAddr),
    HandoverFailed,
    ContestWon,
    /// The VIP is gone from this host, and the thread has ended.
    Stopped,
}

#[derive(Debug, Clone)]
pub(super) struct Report {
    pub written: Instant,
    pub role: Role,
    pub role_since: Instant,
    pub reason: Reason,
    pub holder: Option<IpAddr>,
    pub leaving: bool,
    pub interface: String,
    pub mac: Option<Mac>,
    pub transitions: u64,
    pub adverts_sent: u64,
    pub adverts_received: u64,
    pub adverts_rejected: BTreeMap<&'static str, u64>,
    pub alarms: Vec<Alarm>,
}

impl Keeper {
    /// Clears a leftover VIP, and joins the election as a backup.
    pub fn start(
        identity: Identity,
        seat: Seat,
        config: Arc<Config>,
        proxy: Proxy,
        notices: mpsc::UnboundedSender<Notice>,
    ) -> anyhow::Result<Self> {
        let (orders, inbox) = mpsc::unbounded_channel();
        let (report, _) = process::spawn("election", move || {
            let driver = Driver::open(identity, seat, config, proxy, notices)?;
            Ok((driver.subscribe(), driver.run(inbox)))
        })?;
        Ok(Self { orders, report })
    }

    pub fn tell(&self, event: Event) {
        // The thread ends only on the way to the process's end.
        let _ = self.orders.send(Order::Tell(event));
    }

    pub fn configure(&self, config: Arc<Config>) {
        let _ = self.orders.send(Order::Configure(config));
    }

    pub fn report(&self) -> Report {
        self.report.borrow().clone()
    }
}
