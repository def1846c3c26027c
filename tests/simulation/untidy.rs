//! One seeded schedule with a fault that leaves every daemon running, judged by what clients get.

use std::time::Duration;

use kubeha_lb::election::Event;
use kubeha_lb::model::{Capacity, Role};

use super::lan::{Blocked, Bug, Faults, Lan, Router, address, ms};
use super::schedule::{Check, Outcome};

const BOUND: Duration = ms(5000);
/// Longer than a replaced node waits before it may try again.
const WATCHED: Duration = ms(70_000);
/// What a deaf node's rare announcements may cost in all, until each is answered.
const ANSWERED: Duration = ms(500);
const STEP: Duration = ms(50);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Fault {
    DropsInput,
    DropsServicePort,
    DropsVip,
    Sealed,
    ReceivesNothing,
    LacksRoute,
    LacksGateway,
}

impl Fault {
    fn set(self, faults: &mut Faults, is_on: bool) {
        match self {
            Self::DropsInput => faults.drops_input = is_on,
            Self::DropsServicePort => faults.drops_service_port = is_on,
            Self::DropsVip => faults.drops_vip = is_on,
            Self::Sealed => (faults.drops_input, faults.drops_output) = (is_on, is_on),
            Self::ReceivesNothing => faults.receives_nothing = is_on,
            Self::LacksRoute => faults.lacks_route = is_on,
            Self::LacksGateway => faults.lacks_gateway = is_on,
        }
    }

    fn is_of_gateway(self) -> bool {
        matches!(self, Self::LacksRoute | Self::LacksGateway)
    }
}

struct Scene {
    lan: Lan,
    firewall: Blocked,
    has_copies: bool,
}

pub fn run(seed: u64, bug: Option<Bug>, trace: bool) -> Outcome {
    let mut scene = Scene::new(seed, bug, trace);
    let story = scene.lan.random.u8(..8);
    scene.lan.note(format_args!("story {story}"));
    if story == 0 {
        return scene.passes_over_a_useless_node();
    }
    let holder = scene.start()?;
    let fault = scene.random_fault();
    match story {
        1..=3 => scene.replaces_the_holder(holder, fault),
        4 => scene.ignores_a_backup(holder, fault),
        5 => scene.stays_put_when_all_fail(fault),
        6 => scene.stays_put_under_load(holder),
        _ => scene.replaces_a_dead_holder(holder),
    }
}

impl Scene {
    fn new(seed: u64, bug: Option<Bug>, trace: bool) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let priorities: Vec<u8> = (0..random.usize(2..=5))
            .map(|_| random.u8(100..=103))
            .collect();
        let mut lan = Lan::new(&priorities, random.u64(..));
        (lan.file.vrrp.preempt, lan.bug, lan.trace) = (random.u8(..4) == 0, bug, trace);
        lan.router = [Router::Absent, Router::AnswersPing, Router::IgnoresPing][random.usize(..3)];
        let firewall = Blocked {
            channel: random.u8(..4) == 0,
            ..Blocked::default()
        };
        let firewall = Blocked {
            // Two nodes would have nothing left by which to tell which of them is cut off.
            vrrp: !firewall.channel
                && random.u8(..4) == 0
                && (priorities.len() > 2 || lan.router == Router::AnswersPing),
            ..firewall
        };
        lan.block_all(firewall);
        let (has_copies, answers) = (random.u8(..4) == 0, random.bool());
        for node in &mut lan.nodes {
            (node.faults.has_copy, node.faults.answers_for_copy) =
                (has_copies, has_copies && answers);
        }
        let (file, router, faults) = (&lan.file, lan.router, lan.nodes[0].faults);
        lan.note(format_args!(
            "{file:?}, {router:?}, {firewall:?}, {faults:?}"
        ));
        Self {
            lan,
            firewall,
            has_copies,
        }
    }

    /// Returns the holder.
    fn start(&mut self) -> Result<usize, (Check, String)> {
        let lan = &mut self.lan;
        for node in lan.all() {
            lan.start(node);
            let pause = ms(lan.random.u64(..500));
            lan.advance(pause);
        }
        let pause = ms(lan.random.u64(10_000..15_000));
        lan.advance(pause);
        lan.changes.clear();
        match lan.holders()[..] {
            [holder] if lan.serves_clients() => Ok(holder),
            ref holders => Err((Check::Settles, format!("it began with holders {holders:?}"))),
        }
    }

    fn random_fault(&mut self) -> Fault {
        use Fault::*;
        let all = [
            DropsInput,
            DropsServicePort,
            DropsVip,
            Sealed,
            ReceivesNothing,
            LacksRoute,
            LacksGateway,
        ];
        let applies = |fault: &Fault| match fault {
            LacksRoute | LacksGateway => self.lan.router != Router::Absent,
            // A node with a copy can't dial the VIP.
            DropsVip => !self.has_copies,
            _ => true,
        };
        let faults: Vec<Fault> = all.into_iter().filter(applies).collect();
        let fault = faults[self.lan.random.usize(..faults.len())];
        self.lan.note(format_args!("{fault:?}"));
        fault
    }

    fn serves_within(&mut self, bound: Duration) -> Outcome {
        self.lan.advance(bound);
        let holders = self.lan.holders();
        let error = || {
            (
                Check::TakesOver,
                format!("no service after {bound:?}: holders {holders:?}"),
            )
        };
        // A holder that hears nothing may just have announced.
        let is_served = self.time_unserved(STEP * 2) <= STEP;
        is_served.then_some(()).ok_or_else(error)
    }

    fn time_unserved(&mut self, span: Duration) -> Duration {
        let mut unserved = Duration::ZERO;
        for _ in 0..span.as_millis() / STEP.as_millis() {
            self.lan.advance(STEP);
            unserved += STEP * u32::from(!self.lan.serves_clients());
        }
        unserved
    }

    fn claims(&self) -> Vec<usize> {
        let claims = self
            .lan
            .changes
            .iter()
            .filter(|(.., role)| *role == Role::Holder);
        claims.map(|(_, node, _)| *node).collect()
    }

    /// Clients are served throughout, and no node that could serve them gains or loses the VIP.
    fn stays_served(&mut self, span: Duration, allowance: Duration) -> Outcome {
        self.lan.changes.clear();
        let unserved = self.time_unserved(span);
        let changes = &self.lan.changes;
        let has_moved = changes
            .iter()
            .any(|(_, node, _)| self.lan.could_serve(*node));
        if unserved > allowance || has_moved || changes.len() > 2 {
            let claims = self.claims();
            let error = format!("{unserved:?} without service, and claims by {claims:?}");
            return Err((Check::DoesNoHarm, error));
        }
        let is_too_fast = |node: &usize| {
            let mut fours = self.lan.nodes[*node].announcements.windows(4);
            fours.any(|times| times[3] - times[0] < ms(1000))
        };
        match self.lan.all().find(is_too_fast) {
            Some(node) => Err((
                Check::DoesNoHarm,
                format!("node {node} announced too often"),
            )),
            None => Ok(()),
        }
    }

    fn heals(&mut self, fault: Fault) -> Outcome {
        self.lan.note(format_args!("mended"));
        for node in &mut self.lan.nodes {
            fault.set(&mut node.faults, false);
        }
        self.serves_within(ms(12_000))?;
        self.stays_served(ms(10_000), Duration::ZERO)?;
        let alarmed = self.lan.all().find(|&node| self.is_alarmed(node));
        alarmed.map_or(Ok(()), |node| {
            Err((Check::Settles, format!("node {node} keeps its alarm")))
        })
    }

    fn is_alarmed(&self, node: usize) -> bool {
        let election = self.lan.election(node);
        election.outage().is_some()
            || election.reachability().impairment.is_some()
            || election.has_lost_gateway()
    }

    fn replaces_the_holder(&mut self, holder: usize, fault: Fault) -> Outcome {
        fault.set(&mut self.lan.nodes[holder].faults, true);
        self.serves_within(BOUND)?;
        self.lan.advance(BOUND);
        // One that receives nothing can't be told, and announces ever more rarely.
        self.stays_served(
            WATCHED,
            ANSWERED * u32::from(fault == Fault::ReceivesNothing),
        )?;
        self.heals(fault)
    }

    fn ignores_a_backup(&mut self, holder: usize, fault: Fault) -> Outcome {
        let backup = (holder + 1) % self.lan.nodes.len();
        fault.set(&mut self.lan.nodes[backup].faults, true);
        let is_alone = self.lan.nodes.len() == 2;
        let may_claim = fault == Fault::ReceivesNothing || (is_alone && !fault.is_of_gateway());
        // A lone holder that hears no advertisement has to find out that its rival is deaf.
        let allowance = if is_alone && self.firewall.vrrp {
            ms(1500)
        } else {
            ANSWERED
        };
        self.stays_served(WATCHED, allowance * u32::from(may_claim))?;
        self.heals(fault)
    }

    fn stays_put_when_all_fail(&mut self, fault: Fault) -> Outcome {
        for node in self.lan.all() {
            fault.set(&mut self.lan.nodes[node].faults, true);
            let pause = ms(self.lan.random.u64(..100));
            self.lan.advance(pause);
        }
        self.lan.advance(ms(50_000));
        let nodes = self.lan.nodes.len();
        let allowed = match fault {
            // Each node has to try, or can't tell whether any other is alive.
            Fault::DropsVip | Fault::DropsInput | Fault::Sealed | Fault::ReceivesNothing => nodes,
            // Without advertisements a backup decides so fast that its own firewall may come later.
            Fault::DropsServicePort => {
                usize::from((nodes == 2 && self.firewall.channel) || self.firewall.vrrp)
            }
            Fault::LacksRoute | Fault::LacksGateway => 0,
        };
        let claims = self.claims();
        if claims.len() > allowed {
            return Err((Check::DoesNoHarm, format!("claims by {claims:?}")));
        }
        let is_in_touch =
            matches!(fault, Fault::DropsServicePort | Fault::DropsVip) || fault.is_of_gateway();
        if is_in_touch && !self.lan.all().any(|node| self.is_alarmed(node)) {
            return Err((Check::Settles, "no node has an alarm".into()));
        }
        if fault == Fault::DropsVip {
            return Ok(());
        }
        self.heals(fault)
    }

    fn stays_put_under_load(&mut self, holder: usize) -> Outcome {
        // TCP doubles what it sends in each round trip.
        for queue in (50..=500).step_by(50) {
            self.lan.nodes[holder].queue = ms(queue);
            self.lan.advance(ms(100));
        }
        self.lan.advance(ms(2000));
        self.lan.weather.loss = 0.05;
        self.lan.set_capacity(holder, Capacity::None);
        self.lan.advance(ms(20_000));
        match self.claims()[..] {
            [] => Ok(()),
            ref claims => Err((Check::DoesNoHarm, format!("claims by {claims:?}"))),
        }
    }

    fn replaces_a_dead_holder(&mut self, holder: usize) -> Outcome {
        self.lan.power_off(holder);
        self.serves_within(ms(if self.firewall.vrrp { 700 } else { 400 }))?;
        self.stays_served(ms(20_000), Duration::ZERO)
    }

    /// It has the highest priority, and may be the first to start.
    fn passes_over_a_useless_node(&mut self) -> Outcome {
        let useless = self.lan.random.usize(self.lan.all());
        let never_holds = self.lan.random.bool();
        // Without the channel, a node with a copy has nothing to go by.
        if self.has_copies && self.firewall.channel && !never_holds {
            return Ok(());
        }
        self.lan.note(format_args!(
            "node {useless} is useless, and never holds: {never_holds}"
        ));
        self.lan.file.priorities[useless] = if never_holds { 0 } else { 200 };
        self.lan.nodes[useless].faults.is_off_link = !never_holds;
        let holder = self.start()?;
        self.stays_served(ms(10_000), Duration::ZERO)?;
        if self.firewall.channel {
            return Ok(());
        }
        let chosen = never_holds && self.lan.random.bool();
        match chosen {
            true => self.lan.tell(holder, Event::MoveTo(address(useless))),
            false => self.lan.tell(holder, Event::StepDown),
        }
        let unserved = self.time_unserved(ms(10_000));
        match self.claims().contains(&useless) || !unserved.is_zero() {
            true => Err((
                Check::DoesNoHarm,
                format!(
                    "a step-down cost {unserved:?}, with claims by {:?}",
                    self.claims()
                ),
            )),
            false => Ok(()),
        }
    }
}
