//! The work that each balancer adds to the whole machine, which is all that a path in the kernel
//! can be judged by. Clients, nodes, daemons and backends share one core.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::rc::Rc;
use std::thread::sleep;
use std::time::Duration;

use kubeha_lb::model::Forwarding;

use crate::backend::Reply;
use crate::contender::{Contender, Kind};
use crate::load::{self, Clients, Route};
use crate::machine;
use crate::meter::Meter;
use crate::plan::Plan;
use crate::report::{self, NO_BALANCER, heading, row};
use crate::series::{Series, interleave};
use crate::site::{self, Site, apiserver_address, on_the_vip};

const ROUNDS: usize = 60;
/// The client addresses that each backend gets.
const ADDRESSES_EACH: usize = 16;
/// Long enough for the daemons to read conntrack's events, and to tell each other.
const AFTERMATH: Duration = Duration::from_millis(30);
const GIB: f64 = (1 << 30) as f64;

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Baseline,
    Direct,
    Relay,
    Peer(Kind),
}

/// One way for the clients to reach the backends.
struct Way {
    name: String,
    role: Role,
    /// Each run of three leads to all three backends.
    routes: Vec<Route>,
    _peer: Option<Contender>,
    site: Rc<Site>,
}

impl Way {
    /// The baseline comes first.
    fn all(plan: &Plan) -> Vec<Self> {
        let relay = Rc::new(Site::start(Forwarding::Relay, &lab::binary()));
        let backends: Vec<_> = relay.cluster.nodes.iter().map(apiserver_address).collect();
        let route = |number| (site::client(number), backends[number % 3]);
        let mut ways = vec![Self {
            name: NO_BALANCER.to_owned(),
            role: Role::Baseline,
            routes: (0..3 * ADDRESSES_EACH).map(route).collect(),
            _peer: None,
            site: relay.clone(),
        }];
        for &kind in &plan.kinds {
            if Kind::PEERS.contains(&kind) {
                let one_core = ["taskset", "-c", &machine::load_core()];
                let peer = Contender::start(&relay.holder().host, kind, &backends, &one_core);
                let name = kind.name().to_owned();
                ways.push(Self::new(name, Role::Peer(kind), relay.clone(), Some(peer)));
            } else {
                let site = Site::start(Forwarding::Direct, &kind.program());
                let name = format!("{}, direct", kind.name());
                ways.push(Self::new(name, Role::Direct, site.into(), None));
            }
        }
        let name = format!("{}, relay", Kind::Kubeha.name());
        ways.insert(2, Self::new(name, Role::Relay, relay, None));
        ways
    }

    fn new(name: String, role: Role, site: Rc<Site>, peer: Option<Contender>) -> Self {
        let cluster = &site.cluster;
        let server = peer
            .as_ref()
            .map_or(cluster.service, |peer| on_the_vip(cluster, peer));
        Self {
            routes: cluster.client_host.run(|| spread_evenly(server)),
            name,
            role,
            _peer: peer,
            site,
        }
    }

    fn on_clients<T: Send>(&self, work: impl FnOnce(&[Route]) -> T + Send) -> T {
        let routes = &self.routes;
        self.site.cluster.client_host.run(|| work(routes))
    }
}

/// The holder's own backend is the cheapest to reach, so no balancer may get more than its third.
fn spread_evenly(server: SocketAddr) -> Vec<Route> {
    let mut by_backend = BTreeMap::<u8, Vec<Route>>::new();
    for route in (0..12 * ADDRESSES_EACH).map(|number| (site::client(number), server)) {
        let backend = load::answering_host(route);
        by_backend.entry(backend).or_default().push(route);
    }
    assert_eq!(by_backend.len(), 3, "a backend got no client");
    let one_of_each = |index| by_backend.values().map(move |routes| routes[index]);
    (0..ADDRESSES_EACH).flat_map(one_of_each).collect()
}

/// The seconds of work and the bytes on the holder's link, for each way in each round.
fn measure<T>(
    plan: &Plan,
    ways: &[Way],
    prepare: impl Fn(&Way) -> T,
    work: impl Fn(&Way, &mut T),
) -> [Vec<Series>; 2] {
    let meter = Meter::start();
    let figures = interleave(plan.rounds(ROUNDS), ways, |way| {
        let mut load = prepare(way);
        let link = || machine::link_bytes(&way.site.holder().host);
        let before = link();
        let busy = meter.busy_during(|| work(way, &mut load));
        [busy.as_secs_f64(), link() - before]
    });
    ways.iter().for_each(|way| way.site.assert_unchanged());
    figures
}

fn compare(title: &str, ways: &[Way], seconds: &[Series], scale: f64, target: f64) {
    heading(title);
    let totals = seconds.iter().map(|one| one.map(|time| time * scale));
    let totals: Vec<Series> = totals.collect();
    let added: Vec<Series> = totals.iter().map(|one| one.less(&totals[0])).collect();
    let peers = || {
        let all = ways.iter().zip(&added);
        all.filter_map(|(way, figures)| match &way.role {
            Role::Peer(kind) => Some((kind, figures)),
            _ => None,
        })
    };
    for (way, figures) in ways.iter().zip(&added) {
        match way.role {
            Role::Baseline => row(&way.name, &totals[0]),
            _ => row(&format!("added by {}", way.name), figures),
        }
    }
    for (way, figures) in ways.iter().zip(&added) {
        if matches!(way.role, Role::Direct | Role::Relay) {
            let target = (way.role == Role::Direct).then_some(target);
            let (best, outcome) = report::against_best(figures, peers(), target);
            row(&format!("{}, to {best}", way.name), outcome);
        }
    }
}

fn lasting(
    plan: &Plan,
    ways: &[Way],
    count: usize,
    (total, reply): (usize, Reply),
) -> [Vec<Series>; 2] {
    let connect = |routes: &[Route]| Clients::along(routes[..count].iter().copied());
    let prepare = |way: &Way| {
        let clients = way.on_clients(connect);
        sleep(AFTERMATH);
        clients
    };
    let work = |_: &Way, clients: &mut Clients| clients.request(total, reply);
    measure(plan, ways, prepare, work)
}

pub fn requests(plan: &Plan) {
    const CONNECTIONS: usize = 3 * ADDRESSES_EACH;
    const TOTAL: usize = CONNECTIONS * 30;
    let ways = Way::all(plan);
    let [seconds, _] = lasting(plan, &ways, CONNECTIONS, (TOTAL, Reply::Small));
    let title = format!("The machine's work per 512-byte request on {CONNECTIONS} connections, µs");
    compare(&title, &ways, &seconds, 1e6 / TOTAL as f64, 0.75);
}

pub fn replies(plan: &Plan) {
    const TOTAL: usize = 6;
    let ways = Way::all(plan);
    let [seconds, crossed] = lasting(plan, &ways, 3, (TOTAL, Reply::Bulk));
    let bytes = (TOTAL * Reply::Bulk.bytes()) as f64;
    let title = "The machine's work per GiB of 8 MiB replies on 3 connections, ms";
    compare(title, &ways, &seconds, 1e3 * GIB / bytes, 0.4);
    heading("MiB on the holder's link per GiB of replies, a third of them its own backend's");
    for (way, crossed) in ways.iter().zip(crossed) {
        row(&way.name, crossed.map(|count| 1024.0 * count / bytes));
    }
}

pub fn connections(plan: &Plan) {
    const TOTAL: usize = 3 * ADDRESSES_EACH * 10;
    let ways = Way::all(plan);
    let connect = |routes: &[Route]| {
        load::visit_each(routes.iter().copied().cycle().take(TOTAL), 16, drop);
    };
    // What a connection leaves to be done later must not fall into another's turn.
    let work = |way: &Way, _: &mut ()| {
        way.on_clients(connect);
        sleep(AFTERMATH);
        way.site.empty_conntrack();
        sleep(AFTERMATH);
    };
    let [seconds, _] = measure(plan, &ways, |_| (), work);
    let title = "The machine's work per new connection of one request, 16 at a time, µs";
    compare(title, &ways, &seconds, 1e6 / TOTAL as f64, 0.3);
}
