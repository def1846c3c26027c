//! A network of nodes in virtual time. Each runs the production election; this file plays the
//! kernel, the wire and the other threads of the daemon.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use kubeha_lb::election::timing::LEASE;
use kubeha_lb::election::{Action, Election, Event, Finding, Peer, Rank, Settings, Speaker};
use kubeha_lb::model::{Capacity, Role};

pub const INTERVAL: Duration = ms(100);
/// The kernel looks at lifetimes only every quarter of a second.
pub const LONGEST_LEASE: Duration = LEASE.saturating_add(ms(250));
const HEARTBEAT: Duration = ms(500);
const CHANNEL_TIMEOUT: Duration = ms(3000);
const SOCKET_BUFFER: usize = 200;

pub const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

pub fn address(node: usize) -> IpAddr {
    [192, 0, 2, 11 + node as u8].into()
}

fn index(address: IpAddr) -> usize {
    match address {
        IpAddr::V4(v4) => usize::from(v4.octets()[3] - 11),
        IpAddr::V6(_) => unreachable!("every simulated node has an IPv4 address"),
    }
}

/// What a firewall drops on the way from one node to another.
#[derive(Debug, Clone, Copy, Default)]
pub struct Blocked {
    pub everything: bool,
    pub vrrp: bool,
    pub channel: bool,
    pub service: bool,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Weather {
    pub loss: f64,
    pub duplication: f64,
    pub jitter: Duration,
}

/// A fault between the election and its sockets, to show that the checks notice one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Bug {
    NeverAsksTheWitness,
    IgnoresArp,
    TakesHandshakeForService,
}

#[derive(Default)]
pub struct Node {
    pub priority: u8,
    pub capacity: Capacity,
    pub election: Option<Election>,
    pub powered_off: bool,
    /// What has queued up in its sockets, while it is frozen.
    backlog: Option<Vec<Event>>,
    /// Tells one run of the process from the next.
    run: u32,
    lease_until: Option<Instant>,
    /// Whom its ARP cache names for the VIP.
    pub arp_cache: Option<usize>,
    /// What each peer on its channel last told it, and when that peer was last heard.
    channels: Vec<Option<(Peer, Instant)>>,
}

impl Node {
    pub fn is_running(&self) -> bool {
        self.election.is_some() && self.backlog.is_none()
    }

    pub fn is_frozen(&self) -> bool {
        self.backlog.is_some()
    }

    fn view(&self) -> Option<Peer> {
        let election = self.election.as_ref()?;
        Some(Peer {
            role: election.role(),
            priority: self.priority,
            leaving: election.is_leaving(),
            capacity: self.capacity,
        })
    }
}

pub struct Lan {
    pub now: Instant,
    pub random: fastrand::Rng,
    pub nodes: Vec<Node>,
    /// Indexed by sender, then receiver.
    pub blocked: Vec<Vec<Blocked>>,
    pub weather: Weather,
    pub preempt: bool,
    /// Every apiserver accepts, and is too busy to answer.
    pub slow_backends: bool,
    pub bug: Option<Bug>,
    /// Each change of role: when, on which node, and to what.
    pub changes: Vec<(Instant, usize, Role)>,
    pub trace: bool,
    started: Instant,
    next_heartbeat: Instant,
    /// When each packet arrives, and its place in `packets`.
    wire: BinaryHeap<Reverse<(Instant, usize)>>,
    packets: Vec<(usize, u32, Event)>,
}

impl Lan {
    /// A network whose nodes have not started yet.
    pub fn new(priorities: &[u8], seed: u64) -> Self {
        let now = Instant::now();
        let node = |&priority: &u8| Node {
            priority,
            capacity: Capacity::Ready,
            ..Node::default()
        };
        Self {
            now,
            random: fastrand::Rng::with_seed(seed),
            nodes: priorities.iter().map(node).collect(),
            blocked: vec![vec![Blocked::default(); priorities.len()]; priorities.len()],
            weather: Weather::default(),
            preempt: false,
            slow_backends: false,
            bug: None,
            changes: Vec::new(),
            trace: false,
            started: now,
            next_heartbeat: now,
            wire: BinaryHeap::new(),
            packets: Vec::new(),
        }
    }

    pub fn all(&self) -> std::ops::Range<usize> {
        0..self.nodes.len()
    }

    pub fn note(&self, text: std::fmt::Arguments) {
        if self.trace {
            println!("{:9.3} {text}", (self.now - self.started).as_secs_f64());
        }
    }

    /// Whether the node's kernel has the VIP, whatever its process believes.
    pub fn has_vip(&self, node: usize) -> bool {
        self.nodes[node]
            .lease_until
            .is_some_and(|until| self.now < until)
    }

    pub fn holders(&self) -> Vec<usize> {
        self.all().filter(|&node| self.has_vip(node)).collect()
    }

    pub fn block_all(&mut self, blocked: Blocked) {
        self.blocked.iter_mut().for_each(|row| row.fill(blocked));
    }

    pub fn start(&mut self, node: usize) {
        if self.nodes[node].election.is_some() {
            return;
        }
        let rank = |node: usize| Rank {
            priority: self.nodes[node].priority,
            address: address(node),
        };
        let settings = Settings {
            me: rank(node),
            others: Some(
                self.all()
                    .filter(|&other| other != node)
                    .map(rank)
                    .collect(),
            ),
            version: 3,
            interval: INTERVAL,
            preempt_after: self.preempt.then_some(Duration::ZERO),
            no_backend_delay: ms(2000),
        };
        let channels = vec![None; self.nodes.len()];
        let state = &mut self.nodes[node];
        (state.election, state.channels) = (Some(Election::new(self.now, settings)), channels);
        (state.powered_off, state.lease_until) = (false, None);
        self.set_capacity(node, self.nodes[node].capacity);
    }

    /// The process ends. Its kernel closes the peer channels, and keeps the VIP for a while.
    pub fn kill(&mut self, node: usize) {
        let state = &mut self.nodes[node];
        (state.election, state.backlog, state.run) = (None, None, state.run + 1);
        for peer in self.all() {
            if !self.nodes[node].powered_off && self.channel_passes(node, peer) {
                self.close_channel(node, peer, true);
            }
        }
    }

    pub fn power_off(&mut self, node: usize) {
        let state = &mut self.nodes[node];
        (state.powered_off, state.lease_until, state.arp_cache) = (true, None, None);
        self.kill(node);
    }

    pub fn freeze(&mut self, node: usize) {
        if self.nodes[node].is_running() {
            self.nodes[node].backlog = Some(Vec::new());
        }
    }

    pub fn thaw(&mut self, node: usize) {
        let Some(backlog) = self.nodes[node].backlog.take() else {
            return;
        };
        // The driver may see its timer or its sockets first.
        let timer = self.random.bool().then_some(Event::Timer);
        let capacity = Event::Capacity(self.nodes[node].capacity);
        for event in timer.into_iter().chain(backlog).chain([capacity]) {
            self.tell(node, event);
        }
    }

    pub fn set_capacity(&mut self, node: usize, capacity: Capacity) {
        self.nodes[node].capacity = capacity;
        self.tell(node, Event::Capacity(capacity));
    }

    pub fn delete_address(&mut self, node: usize) {
        self.nodes[node].lease_until = None;
        self.tell(node, Event::AddressLost);
    }

    pub fn advance(&mut self, duration: Duration) {
        let end = self.now + duration;
        loop {
            let running = self
                .nodes
                .iter()
                .zip(0..)
                .filter(|(node, _)| node.is_running());
            let timers = running
                .filter_map(|(node, index)| Some((node.election.as_ref()?.deadline()?, index)));
            let (timer, node) = timers.min().unwrap_or((end, 0));
            let arrival = self.wire.peek().map_or(end, |Reverse((at, _))| *at);
            let next = timer.min(arrival).min(self.next_heartbeat).min(end);
            self.now = self.now.max(next);
            if next == end {
                return;
            } else if next == arrival {
                let Reverse((_, packet)) = self.wire.pop().expect("it was just seen");
                let (node, run, event) = self.packets[packet].clone();
                if self.nodes[node].run == run {
                    self.tell(node, event);
                }
            } else if next == timer {
                self.tell(node, Event::Timer);
            } else {
                self.next_heartbeat = self.now + HEARTBEAT;
                self.all().for_each(|node| self.publish(node));
            }
        }
    }

    pub fn tell(&mut self, node: usize, event: Event) {
        let state = &mut self.nodes[node];
        if let Some(backlog) = &mut state.backlog {
            let is_datagram = matches!(event, Event::Advert { .. } | Event::Sighting { .. });
            if backlog.len() < SOCKET_BUFFER || !is_datagram {
                backlog.push(event);
            }
            return;
        }
        let (Some(before), Some(election)) = (state.view(), &mut state.election) else {
            return;
        };
        let is_capacity = matches!(event, Event::Capacity(_));
        let actions = election.handle(self.now, event);
        let (role, reason, has_stopped) =
            (election.role(), election.reason(), election.has_stopped());
        if role != before.role {
            self.changes.push((self.now, node, role));
            self.note(format_args!("node {node} is {role}: {reason}"));
        }
        for action in actions {
            self.act(node, action);
        }
        if is_capacity || self.nodes[node].view() != Some(before) {
            self.publish(node);
        }
        if has_stopped {
            self.kill(node);
        }
    }

    fn act(&mut self, node: usize, action: Action) {
        let others = self.all().filter(move |&other| other != node);
        let sighting = |of: usize, is_announcement: bool| Event::Sighting {
            speaker: Speaker {
                mac: [of as u8; 6],
                node: Some(address(of)),
            },
            is_announcement,
        };
        match action {
            Action::Lease => self.nodes[node].lease_until = Some(self.now + LONGEST_LEASE),
            Action::Release => self.nodes[node].lease_until = None,
            Action::Advertise { priority } => {
                for other in others {
                    if !self.blocked[node][other].vrrp && self.passes(node, other) {
                        self.send_datagram(
                            other,
                            Event::Advert {
                                from: address(node),
                                priority,
                                interval: INTERVAL,
                            },
                        );
                    }
                }
            }
            Action::Announce => {
                for other in others {
                    // It goes out in two forms.
                    if self.passes(node, other) || self.passes(node, other) {
                        self.nodes[other].arp_cache = Some(node);
                        self.send_datagram(other, sighting(node, true));
                    }
                }
            }
            Action::SeekRivals => {
                for other in others {
                    if self.has_vip(other) && self.round_trip(node, other) {
                        self.send_datagram(node, sighting(other, false));
                    }
                }
            }
            Action::Witness => self.witness(node),
            Action::WitnessNode(address) => {
                for (step, &finding) in (1..).zip(self.probe(node, index(address))) {
                    let serves = finding == Finding::Served;
                    if serves || finding == Finding::Connected {
                        self.send(node, ms(step), Event::NodeAnswers { address, serves });
                    }
                }
            }
            Action::AskToTakeOver(peer) => {
                if self.channel_passes(node, index(peer)) {
                    self.send(
                        index(peer),
                        ms(1),
                        Event::TakeOver {
                            from: address(node),
                        },
                    );
                }
            }
            Action::ReportHandoverFailed | Action::ReportContestWon => {}
        }
    }

    fn witness(&mut self, node: usize) {
        if self.bug == Some(Bug::NeverAsksTheWitness) {
            return;
        }
        // A stale entry is kept for the whole run, which is longer than any kernel keeps one.
        if self.nodes[node]
            .arp_cache
            .is_none_or(|cached| cached == node)
        {
            let answering = self
                .holders()
                .into_iter()
                .find(|&holder| holder != node && self.round_trip(node, holder));
            self.nodes[node].arp_cache = answering;
        }
        let Some(target) = self.nodes[node]
            .arp_cache
            .filter(|&target| self.has_vip(target))
        else {
            return;
        };
        let mut delay = Duration::ZERO;
        for &finding in self.probe(node, target) {
            let is_misread =
                self.bug == Some(Bug::TakesHandshakeForService) && finding == Finding::Connected;
            let finding = if is_misread { Finding::Served } else { finding };
            delay += self.latency() + self.latency();
            self.send(
                node,
                delay,
                Event::Witness {
                    asked: self.now,
                    finding,
                },
            );
        }
    }

    fn probe(&mut self, from: usize, to: usize) -> &'static [Finding] {
        if self.blocked[from][to].service || !self.round_trip(from, to) {
            return &[];
        }
        let is_answer_lost = self.slow_backends || !self.round_trip(from, to);
        match &self.nodes[to] {
            Node { election: None, .. } => &[Finding::Refused],
            target if target.is_frozen() || is_answer_lost => &[Finding::Connected],
            Node {
                capacity: Capacity::None,
                ..
            } => &[Finding::Connected, Finding::Closed],
            _ => &[Finding::Connected, Finding::Served],
        }
    }

    /// Sends the node's view to each peer that lacks it, and times out channels from it.
    fn publish(&mut self, node: usize) {
        let view = self.nodes[node]
            .view()
            .filter(|_| self.nodes[node].is_running());
        for peer in self.all() {
            if peer == node || self.nodes[peer].election.is_none() {
                continue;
            }
            let known = self.nodes[peer].channels[node];
            match view.filter(|_| self.channel_passes(node, peer)) {
                Some(view) => {
                    self.nodes[peer].channels[node] = Some((view, self.now));
                    if known.map(|(told, _)| told) != Some(view) {
                        self.send(peer, ms(1), Event::PeerSpoke(address(node), view));
                    }
                }
                None if known.is_some_and(|(_, heard)| self.now > heard + CHANNEL_TIMEOUT) => {
                    self.close_channel(node, peer, false);
                }
                None => {}
            }
        }
    }

    fn close_channel(&mut self, node: usize, peer: usize, closed: bool) {
        if self.nodes[peer]
            .channels
            .get_mut(node)
            .and_then(Option::take)
            .is_some()
        {
            self.send(
                peer,
                ms(1),
                Event::PeerLost {
                    address: address(node),
                    closed,
                },
            );
        }
    }

    fn channel_passes(&self, a: usize, b: usize) -> bool {
        let is_open = |path: Blocked| !path.everything && !path.channel;
        is_open(self.blocked[a][b]) && is_open(self.blocked[b][a])
    }

    fn passes(&mut self, from: usize, to: usize) -> bool {
        !self.blocked[from][to].everything
            && !self.nodes[to].powered_off
            && self.random.f64() >= self.weather.loss
    }

    fn round_trip(&mut self, from: usize, to: usize) -> bool {
        self.passes(from, to) && self.passes(to, from)
    }

    fn latency(&mut self) -> Duration {
        Duration::from_micros(200 + self.random.u64(..=self.weather.jitter.as_micros() as u64))
    }

    fn send_datagram(&mut self, to: usize, event: Event) {
        if self.bug == Some(Bug::IgnoresArp) && matches!(event, Event::Sighting { .. }) {
            return;
        }
        for _ in 0..1 + u8::from(self.random.f64() < self.weather.duplication) {
            let delay = self.latency();
            self.send(to, delay, event.clone());
        }
    }

    fn send(&mut self, to: usize, delay: Duration, event: Event) {
        self.wire
            .push(Reverse((self.now + delay, self.packets.len())));
        self.packets.push((to, self.nodes[to].run, event));
    }
}
