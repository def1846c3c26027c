//! Feeds the election its events, and carries out its actions.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;
use tracing::warn;

use super::alarms::{Alarms, conflict, log_role};
use super::screen::{Rejected, own_advert, screen};
use super::timer::Timer;
use super::wire::{Heard, Wire};
use super::witness::Witness;
use super::{Interface, Notice, Order, Service, Snapshot, Standing};
use crate::config::{Config, Identity};
use crate::election::{Action, Election, Event, Rank, Settings, Speaker, Unfit};
use crate::model::{AlarmKind, Capacity, Role};
use crate::net::{self, Advert, Malformed};

const UPKEEP: Duration = Duration::from_millis(500);
/// Upkeep is done this much early if the thread is awake anyway.
const UPKEEP_LEAD: Duration = Duration::from_millis(125);
/// The most advertisements read before a timer fires, so that a flood can't hold it back.
const MOST_WAITING: usize = 256;
/// The time that the relay gets to reset its clients before the address goes anyway.
const RESET_PATIENCE: Duration = Duration::from_millis(150);
/// The time before another try, after the kernel has refused the VIP.
const REFUSAL_PAUSE: Duration = Duration::from_secs(5);
/// Takes effect only with CAP_SYS_NICE, which the election does not depend on.
const NICENESS: i32 = -10;

pub(super) struct Driver {
    identity: Identity,
    config: Arc<Config>,
    election: Election,
    timer: Timer,
    wire: Wire,
    witness: Witness,
    findings: mpsc::UnboundedReceiver<Event>,
    service: Service,
    /// Each connected peer's priority. It counts as a node even if `nodes` lacks it, as in a rollout.
    peers: BTreeMap<IpAddr, u8>,
    /// The other nodes, listed or connected.
    nodes: Vec<IpAddr>,
    capacity: Option<Capacity>,
    link_is_usable: bool,
    is_stalled: bool,
    refused_until: Option<Instant>,
    unfit: Option<Unfit>,
    forbidden_advert: Option<String>,
    has_sighted_stranger: bool,
    alarms: Alarms,
    report: watch::Sender<Snapshot>,
    notices: mpsc::UnboundedSender<Notice>,
}

impl Driver {
    pub fn open(
        identity: Identity,
        interface: Interface,
        config: Arc<Config>,
        service: Service,
        notices: mpsc::UnboundedSender<Notice>,
    ) -> anyhow::Result<Self> {
        let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), NICENESS);
        let (finder, findings) = mpsc::unbounded_channel();
        let witness = Witness::new(interface.address, finder)?;
        let timer = Timer::open().context("cannot make a timer; raise the limit on open files")?;
        let mut wire = Wire::open(interface, config.vip.to_vec())?;
        let nodes: Vec<IpAddr> = identity
            .others(&config)
            .map(|node| node.address.0)
            .collect();
        let link_is_usable = wire.refresh(&nodes)?.is_none();
        if wire.release()? {
            warn!("removed a leftover VIP from this host");
        }
        let now = Instant::now();
        let election = Election::new(now, settings(&identity, &config, &wire, &BTreeMap::new()));
        let report = watch::Sender::new(Snapshot {
            written: now,
            role: election.role(),
            role_since: now,
            reason: election.reason(),
            holder: None,
            leaving: false,
            interface: wire.link.name.clone(),
            mac: wire.link.mac,
            transitions: 0,
            adverts_sent: 0,
            adverts_received: 0,
            adverts_rejected: Rejected::labels().map(|label| (label, 0)).collect(),
            alarms: Vec::new(),
        });
        let _ = notices.send(Notice::Changed(Standing {
            role: election.role(),
            holder: election.holder(),
            leaving: election.is_leaving(),
        }));
        Ok(Self {
            identity,
            config,
            election,
            timer,
            wire,
            witness,
            findings,
            service,
            peers: BTreeMap::new(),
            nodes,
            capacity: None,
            link_is_usable,
            is_stalled: false,
            refused_until: None,
            unfit: None,
            forbidden_advert: None,
            has_sighted_stranger: false,
            alarms: Alarms::default(),
            report,
            notices,
        })
    }

    pub fn subscribe(&self) -> watch::Receiver<Snapshot> {
        self.report.subscribe()
    }

    pub async fn run(mut self, mut orders: mpsc::UnboundedReceiver<Order>) {
        let mut next_upkeep = Instant::now();
        while !self.election.has_stopped() {
            let now = Instant::now();
            if now + UPKEEP_LEAD >= next_upkeep {
                next_upkeep = next_upkeep.max(now) + UPKEEP;
                self.upkeep();
            }
            self.tell_condition().await;
            if self.is_due() {
                self.fire_timer().await;
                continue;
            }
            self.write_report();
            let wake = self
                .election
                .deadline()
                .map_or(next_upkeep, |at| at.min(next_upkeep));
            tokio::select! {
                heard = self.wire.hear() => {
                    self.on_heard(heard).await;
                    // Under a flood, the witness's probes still get their turn.
                    tokio::task::consume_budget().await;
                }
                Some(finding) = self.findings.recv() => self.tell(finding).await,
                order = orders.recv() => self.on_order(order.unwrap_or(Order::Tell(Event::Stop))).await,
                () = self.timer.sleep_until(wake) => {}
            }
        }
        let _ = self.notices.send(Notice::Stopped);
    }

    fn is_due(&self) -> bool {
        self.election
            .deadline()
            .is_some_and(|at| at <= Instant::now())
    }

    /// A late thread reads what has arrived before it concludes that nothing has.
    async fn fire_timer(&mut self) {
        for _ in 0..MOST_WAITING {
            let Some(heard) = self.wire.waiting_advert() else {
                break;
            };
            self.on_heard(heard).await;
        }
        while let Ok(finding) = self.findings.try_recv() {
            self.tell(finding).await;
        }
        self.tell(Event::Timer).await;
    }

    fn upkeep(&mut self) {
        self.is_stalled = self.service.watchdog.is_stalled(Instant::now());
        let advice =
            "the relay has stopped making progress, so this node won't hold the VIP; restart it";
        self.alarms.set(
            AlarmKind::RelayStalled,
            self.is_stalled.then(|| advice.into()),
        );
        if self
            .refused_until
            .take_if(|until| Instant::now() >= *until)
            .is_some()
        {
            self.alarms.set(AlarmKind::KernelRefused, None);
        }
        if !self.link_is_usable {
            self.refresh();
        }
        // A holder probes anyway; a backup does so only to learn whose address it saw.
        if std::mem::take(&mut self.has_sighted_stranger) && self.election.role() != Role::Holder {
            self.wire.seek_rivals();
        }
    }

    /// Tells the election what has changed in the backends and in this node's fitness.
    async fn tell_condition(&mut self) {
        let capacity = *self.service.capacity.borrow();
        if let Some(capacity) = capacity.filter(|now| Some(*now) != self.capacity) {
            self.capacity = Some(capacity);
            self.tell(Event::Capacity(capacity)).await;
        }
        let unfit = [
            (!self.link_is_usable).then_some(Unfit::LinkDown),
            self.is_stalled.then_some(Unfit::RelayStalled),
            self.refused_until.map(|_| Unfit::KernelRefused),
        ];
        let unfit = unfit.into_iter().flatten().next();
        if std::mem::replace(&mut self.unfit, unfit) != unfit {
            self.tell(Event::Fitness(unfit)).await;
        }
    }

    /// Applies the config, the connected peers and the interface as they are now.
    fn refresh(&mut self) {
        let others = settings(&self.identity, &self.config, &self.wire, &self.peers).others;
        self.nodes = others.iter().flatten().map(|other| other.address).collect();
        let problem = match self.wire.refresh(&self.nodes) {
            Ok(problem) => problem,
            Err(error) => Some(error.to_string()),
        };
        self.link_is_usable = problem.is_none();
        self.alarms.set(AlarmKind::LinkDown, problem);
        self.election.reconfigure(
            Instant::now(),
            settings(&self.identity, &self.config, &self.wire, &self.peers),
        );
    }

    async fn on_order(&mut self, order: Order) {
        let event = match order {
            Order::Tell(event) => event,
            Order::Configure(config) => {
                self.config = config;
                return self.refresh();
            }
        };
        let is_unlisted = |address: IpAddr| {
            self.config
                .nodes
                .iter()
                .all(|node| node.address.0 != address)
        };
        let nodes_changed = match event {
            Event::PeerSpoke(address, peer) => {
                self.peers.insert(address, peer.priority).is_none() && is_unlisted(address)
            }
            Event::PeerLost { address, .. } => {
                self.peers.remove(&address).is_some() && is_unlisted(address)
            }
            _ => false,
        };
        self.tell(event).await;
        if nodes_changed {
            self.refresh();
        }
    }

    async fn on_heard(&mut self, heard: Heard) {
        let event = match heard {
            Heard::Advert(sender, advert) => self.admit(sender, advert),
            Heard::Sighting(sighting) => {
                self.has_sighted_stranger |=
                    sighting.node.is_none() && sighting.is_announcement && !self.nodes.is_empty();
                let speaker = Speaker {
                    mac: sighting.mac,
                    node: sighting.node,
                };
                Some(Event::Sighting {
                    speaker,
                    is_announcement: sighting.is_announcement,
                })
            }
            Heard::Kernel(net::Event::AddressRemoved(ip)) if ip == self.wire.address => {
                return self.refresh();
            }
            Heard::Kernel(net::Event::AddressRemoved(ip)) => {
                if !self.config.vip.iter().any(|vip| vip.ip == ip) {
                    return;
                }
                if self.election.role() == Role::Holder {
                    warn!(
                        "{ip} was removed from {}, and not by kubeha-lb",
                        self.wire.link.name
                    );
                }
                Some(Event::AddressLost)
            }
            Heard::Kernel(net::Event::LinkChanged | net::Event::Overrun) => {
                self.refresh();
                // A quick flap may have taken the address, or the neighbours' memory of it.
                self.link_is_usable.then_some(Event::AddressLost)
            }
        };
        if let Some(event) = event {
            self.tell(event).await;
        }
    }

    fn admit(&mut self, from: IpAddr, advert: Result<Advert, Malformed>) -> Option<Event> {
        let screened = advert.map_err(Rejected::from).and_then(|advert| {
            screen(&self.config, from, self.nodes.contains(&from), &advert).map(|()| advert)
        });
        match screened {
            Ok(Advert {
                priority, interval, ..
            }) => {
                self.report
                    .send_modify(|report| report.adverts_received += 1);
                Some(Event::Advert {
                    from,
                    priority,
                    interval,
                })
            }
            Err(rejected) => {
                self.report.send_modify(|report| {
                    *report.adverts_rejected.entry(rejected.label()).or_default() += 1
                });
                self.alarms.ignore(Instant::now(), from, rejected);
                None
            }
        }
    }

    async fn tell(&mut self, event: Event) {
        for action in self.election.handle(Instant::now(), event) {
            self.act(action).await;
            if action == Action::Lease && self.refused_until.is_some() {
                // Advertise and announce nothing that we don't have.
                return;
            }
        }
        self.write_report();
    }

    async fn act(&mut self, action: Action) {
        match action {
            Action::Advertise { priority } => self.advertise(priority),
            Action::Lease => {
                let failures = self.wire.lease();
                // One family that the kernel refuses must not cost the cluster the other.
                if failures.len() == self.config.vip.len() {
                    self.refused_until = Some(Instant::now() + REFUSAL_PAUSE);
                    self.refresh();
                }
                self.alarms.set(
                    AlarmKind::KernelRefused,
                    failures.first().map(ToString::to_string),
                );
            }
            Action::Release => {
                let _ = timeout(RESET_PATIENCE, (self.service.before_release)()).await;
                if let Err(error) = self.wire.release() {
                    warn!("{error}; its lease ends within 4 s");
                }
            }
            Action::Announce => self.wire.announce(),
            Action::SeekRivals => self.wire.seek_rivals(),
            Action::Witness => {
                let vips = self.config.vip.iter();
                let nearest =
                    vips.min_by_key(|vip| vip.ip.is_ipv4() != self.wire.address.is_ipv4());
                nearest.into_iter().for_each(|vip| {
                    self.witness
                        .ask_holder(SocketAddr::new(vip.ip, self.config.port))
                });
            }
            Action::WitnessNode(node) => self
                .witness
                .ask_node(SocketAddr::new(node, self.config.port)),
            Action::AskToTakeOver(peer) => drop(self.notices.send(Notice::AskToTakeOver(peer))),
            Action::ReportContestWon => drop(self.notices.send(Notice::ContestWon)),
            Action::ReportHandoverFailed => {
                warn!("no other node took over, so this one keeps the VIP");
                let _ = self.notices.send(Notice::HandoverFailed);
            }
        }
    }

    fn advertise(&mut self, priority: u8) {
        let group = [net::vrrp::multicast_group(self.wire.address)];
        let recipients = if self.config.uses_multicast() {
            &group
        } else {
            &self.nodes[..]
        };
        let forbidden = self
            .wire
            .advertise(&own_advert(&self.config, priority), recipients);
        self.forbidden_advert = forbidden.map(|error| error.to_string());
        self.report.send_modify(|report| report.adverts_sent += 1);
    }

    fn write_report(&mut self) {
        let (now, election) = (Instant::now(), &self.election);
        let (role, reason) = (election.role(), election.reason());
        let unheard = election.adverts_blocked().then(|| {
            "the holder is alive, but its advertisements don't arrive; allow IP protocol 112 \
             (VRRP) between the nodes, and give them the same `nodes` and `vrrp.routerId`"
                .to_owned()
        });
        let forbidden = self
            .forbidden_advert
            .clone()
            .filter(|_| role == Role::Holder);
        self.alarms
            .set(AlarmKind::AdvertsBlocked, unheard.or(forbidden));
        self.alarms.set(
            AlarmKind::VipConflict,
            election.stubborn_rival().map(conflict),
        );

        let mut is_news = false;
        self.report.send_modify(|report| {
            is_news = (report.role, report.holder, report.leaving)
                != (role, election.holder(), election.is_leaving());
            if report.role != role {
                log_role(report.role, role, reason);
                report.transitions +=
                    u64::from(role == Role::Holder || report.role == Role::Holder);
                report.role_since = now;
            }
            (report.written, report.role, report.reason) = (now, role, reason);
            (report.holder, report.leaving, report.mac) =
                (election.holder(), election.is_leaving(), self.wire.link.mac);
            if let Some(alarms) = self.alarms.take_if_changed(now) {
                report.alarms = alarms;
            }
        });
        if is_news && !election.has_stopped() {
            let _ = self.notices.send(Notice::Changed(Standing {
                role: election.role(),
                holder: election.holder(),
                leaving: election.is_leaving(),
            }));
        }
    }
}

fn settings(
    identity: &Identity,
    config: &Config,
    wire: &Wire,
    peers: &BTreeMap<IpAddr, u8>,
) -> Settings {
    let mut priorities = peers.clone();
    priorities.extend(
        identity
            .others(config)
            .map(|node| (node.address.0, config.priority_of(node))),
    );
    let others = priorities
        .into_iter()
        .map(|(address, priority)| Rank { priority, address });
    let vrrp = &config.vrrp;
    Settings {
        me: Rank {
            priority: identity.priority(config),
            address: wire.address,
        },
        others: identity.node.as_ref().map(|_| others.collect()),
        version: vrrp.version,
        interval: vrrp.advert_interval.0,
        preempt_after: vrrp.preempt.then_some(vrrp.preempt_delay.0),
        no_backend_delay: config.health_check.interval.0.max(Duration::from_secs(1)) * 2,
    }
}
