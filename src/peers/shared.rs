//! The state that the channel's tasks and its handle have in common.

use std::sync::{Arc, Mutex, MutexGuard};

use ring::rand::{SystemRandom, generate};
use tokio::sync::{mpsc, watch};
use tokio::task::AbortHandle;

use super::keys::Keys;
use super::leads::Leads;
use super::roster::Roster;
use super::{Event, Settings};
use crate::model::NodeView;
use crate::sync::lock;

/// Settings, and the keys that come from them.
pub struct Setup {
    pub settings: Settings,
    /// Absent while no secret is configured.
    pub keys: Option<Keys>,
}

impl Setup {
    pub fn new(settings: Settings) -> Self {
        let keys = Keys::derive(&settings.secrets);
        Self { settings, keys }
    }
}

pub struct Shared {
    /// Tells this process from every other.
    pub instance: u32,
    pub events: mpsc::Sender<Event>,
    pub setups: watch::Sender<Arc<Setup>>,
    pub views: watch::Sender<Option<NodeView>>,
    /// Fires when a connection ends, so that its node is dialled again.
    pub departures: watch::Sender<()>,
    roster: Mutex<Roster>,
    leads: Mutex<Leads>,
    stopped: watch::Receiver<()>,
}

impl Shared {
    pub fn new(
        settings: Settings,
        events: mpsc::Sender<Event>,
        stopped: watch::Receiver<()>,
    ) -> Self {
        let random = generate(&SystemRandom::new()).expect("Linux always provides random bytes");
        let mut roster = Roster::default();
        roster.track(&settings);
        Self {
            instance: u32::from_be_bytes(random.expose()),
            events,
            setups: watch::Sender::new(Arc::new(Setup::new(settings))),
            views: watch::Sender::new(None),
            departures: watch::Sender::new(()),
            roster: Mutex::new(roster),
            leads: Mutex::default(),
            stopped,
        }
    }

    pub fn setup(&self) -> Arc<Setup> {
        self.setups.borrow().clone()
    }

    pub fn roster(&self) -> MutexGuard<'_, Roster> {
        lock(&self.roster)
    }

    pub fn leads(&self) -> MutexGuard<'_, Leads> {
        lock(&self.leads)
    }

    pub fn reconfigure(&self, settings: Settings) {
        if self.setup().settings != settings {
            self.roster().track(&settings);
            self.setups.send_replace(Arc::new(Setup::new(settings)));
        }
    }

    pub fn publish(&self, view: NodeView) {
        self.views.send_if_modified(|current| {
            let differs = current.as_ref() != Some(&view);
            *current = Some(view);
            differs
        });
    }

    /// Runs `task` until it ends or the channel stops.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) -> AbortHandle {
        let mut stopped = self.stopped.clone();
        let task = Box::pin(task);
        let guarded = async move {
            tokio::select! {
                () = task => {}
                _ = stopped.changed() => {}
            }
        };
        tokio::spawn(guarded).abort_handle()
    }
}
