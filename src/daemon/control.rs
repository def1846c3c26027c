//! The main loop, which carries news between the parts.

use std::os::unix::net::UnixDatagram;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use tokio::signal::unix::Signal;
use tokio::sync::{mpsc, watch};
use tokio::time::{MissedTickBehavior, interval, sleep_until};
use tracing::{info, warn};

use super::Options;
use super::commands::Waiting;
use super::interception::Upkeep;
use super::notify::Notifier;
use super::overrides::Store;
use super::reload::Reloader;
use super::resets::Resets;
use super::sharing::Sharing;
use crate::config::Config;
use crate::config::Identity;
use crate::datapath::relay::Proxy;
use crate::election::{self, Event};
use crate::health::Prober;
use crate::logging;
use crate::model::{Request, Role};
use crate::peers::{self, Message};
use crate::vip::{Instance, Notice};

const TICK: Duration = Duration::from_millis(500);
/// New connections reach the peers in batches this far apart.
const SHARE_INTERVAL: Duration = Duration::from_millis(20);

pub(super) struct Daemon {
    pub options: Options,
    pub identity: Identity,
    pub started: Instant,
    pub configs: watch::Sender<Arc<Config>>,
    pub reloader: Reloader,
    pub proxy: Proxy,
    /// Absent without a VIP, as are `role` and `resets`.
    pub keeper: Option<Instance>,
    pub role: Option<Role>,
    pub resets: Option<Resets>,
    pub sharing: Sharing,
    pub overrides: Store,
    pub upkeep: Option<Upkeep>,
    pub notifier: Notifier,
    pub waiting: Vec<Waiting>,
    pub admin: JoinHandle<()>,
    pub _reservation: Vec<UnixDatagram>,
}

pub(super) struct Inputs {
    pub terminate: Signal,
    pub interrupt: Signal,
    pub hangup: Signal,
    pub requests: mpsc::Receiver<Request>,
    pub notices: mpsc::UnboundedReceiver<Notice>,
    pub peer_events: mpsc::Receiver<peers::Event>,
}

impl Daemon {
    pub async fn run(mut self, mut inputs: Inputs) {
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut next_share = None;
        loop {
            let stop = async {
                tokio::select! {
                    _ = inputs.terminate.recv() => {}
                    _ = inputs.interrupt.recv() => {}
                }
            };
            tokio::select! {
                () = stop => match &self.keeper {
                    // The loop goes on, since a handover needs the peers.
                    Some(keeper) => keeper.tell(Event::Stop),
                    None => break,
                },
                Some(notice) = inputs.notices.recv() => match notice {
                    Notice::Stopped => break,
                    notice => self.on_notice(notice),
                },
                _ = inputs.hangup.recv() => self.reload(),
                Some(request) = inputs.requests.recv() => self.on_request(request),
                Some(event) = inputs.peer_events.recv() => self.on_peer(event),
                _ = ticks.tick() => self.on_tick(),
                () = self.proxy.changed(), if next_share.is_none() => {
                    next_share = Some(Instant::now() + SHARE_INTERVAL);
                }
                () = sleep_until(next_share.unwrap_or(self.started).into()), if next_share.is_some() => {
                    next_share = None;
                    self.sharing.share_changes();
                }
            }
        }
        drop(inputs);
        self.finish().await;
    }

    async fn finish(mut self) {
        self.upkeep = None;
        if self.role == Some(Role::Holder) {
            self.notify(Role::Backup);
        }
        self.notifier.finish().await;
        self.waiting.clear();
        // It removes the control socket, which tells `uninstall` that the host is clean.
        let _ = self.admin.join();
        info!("stopped");
    }

    pub fn config(&self) -> Arc<Config> {
        self.configs.borrow().clone()
    }

    pub fn tell_election(&self, event: Event) {
        self.keeper
            .iter()
            .for_each(|keeper| keeper.tell(event.clone()));
    }

    fn on_tick(&mut self) {
        self.proxy.watchdog().is_stalled(Instant::now());
        if self.reloader.has_changed() {
            self.reload();
        }
        self.publish_view();
        self.sharing.tidy();
        self.answer_waiting();
    }

    fn on_request(&mut self, request: Request) {
        // A caller that has left needs no answer.
        match request {
            Request::Status(reply) => drop(reply.send(self.status())),
            Request::StickTable(reply) => drop(reply.send(self.proxy.stick_entries())),
            Request::Command(command, reply) => self.execute(command, reply),
        }
    }

    fn on_notice(&mut self, notice: Notice) {
        match notice {
            Notice::Changed(crate::vip::Standing { role, .. }) => {
                self.publish_view();
                if self.role.replace(role) != Some(role) {
                    self.on_role(role);
                }
                self.answer_waiting();
            }
            Notice::AskToTakeOver(address) => self.sharing.ask_to_take_over(address),
            Notice::HandoverFailed => self.refuse_waiting(),
            Notice::ContestWon => self.notify(Role::Holder),
            Notice::Stopped => {}
        }
    }

    fn on_role(&mut self, role: Role) {
        let vips = self.config().vip_addresses();
        let Some(resets) = &mut self.resets else {
            return;
        };
        match role {
            Role::Holder => resets.begin(self.sharing.orphans(&vips)),
            Role::Backup | Role::Fault => resets.cancel(),
        }
        self.notify(role);
    }

    fn notify(&self, role: Role) {
        if let Some(keeper) = &self.keeper {
            self.notifier.notify(role, &keeper.snapshot().interface);
        }
    }

    fn on_peer(&mut self, event: peers::Event) {
        match event {
            peers::Event::Up(name) => {
                self.publish_view();
                self.sharing
                    .send(&name, Message::Overrides(self.overrides.current().clone()));
                self.sharing
                    .welcome(name, self.role.is_none_or(|role| role == Role::Holder));
            }
            peers::Event::Down { name, closed } => {
                if let Some(address) = self.sharing.farewell(&name) {
                    self.tell_election(Event::PeerLost { address, closed });
                }
            }
            peers::Event::View(name, view) => {
                if let Some(address) = self.sharing.address_of(&name) {
                    let peer = election::Peer {
                        role: view.role,
                        priority: view.priority,
                        leaving: view.leaving,
                        capacity: view.capacity,
                    };
                    self.tell_election(Event::PeerSpoke(address, peer));
                }
            }
            peers::Event::Message(name, message) => self.on_message(&name, message),
        }
    }

    fn on_message(&mut self, sender: &str, message: Message) {
        match message {
            Message::Stuck(entries) => self.sharing.learn_stuck(entries),
            Message::Clients {
                replace,
                opened,
                closed,
            } => self.sharing.learn_clients(sender, replace, opened, closed),
            Message::Overrides(theirs) => {
                if self.overrides.merge(&theirs) {
                    self.spread_overrides();
                }
            }
            Message::CloseConnections { backend } => self.proxy.close_connections(&backend),
            Message::Rebalance => drop(self.proxy.rebalance()),
            Message::TakeOver => {
                if let Some(from) = self.sharing.address_of(sender) {
                    self.tell_election(Event::TakeOver { from });
                }
            }
            Message::StepDown { to } => {
                let event = match to {
                    Some(name) => self.address_of(&name).map(Event::MoveTo),
                    None => Some(Event::StepDown),
                };
                event
                    .into_iter()
                    .for_each(|event| self.tell_election(event));
            }
        }
    }

    pub fn spread_overrides(&self) {
        self.overrides.apply(&self.config(), &self.proxy);
        self.sharing
            .broadcast(Message::Overrides(self.overrides.current().clone()));
        self.publish_view();
    }

    fn reload(&mut self) {
        let running = self.config();
        // The new config proves itself before the old one lets go.
        let outcome = self
            .reloader
            .read(&running, &self.identity)
            .and_then(|candidate| {
                Prober::new(&candidate.config.health_check)?;
                self.sharing
                    .configure(&candidate.config, candidate.config.read_secrets()?)?;
                Ok(candidate)
            });
        let config = match outcome {
            Ok(candidate) => Arc::new(self.reloader.accept(candidate, &running)),
            Err(error) => return warn!("{}", self.reloader.refuse(&error)),
        };
        logging::set_format(self.options.log_format.unwrap_or(config.log.format));
        self.proxy.reconfigure(&config);
        self.overrides.apply(&config, &self.proxy);
        self.keeper
            .iter()
            .for_each(|keeper| keeper.configure(config.clone()));
        self.configs.send_replace(config);
    }
}
