//! What the daemons' bookkeeping costs when a large cluster's connections are forwarded directly.

use std::thread::sleep;
use std::time::{Duration, Instant};

use kubeha_lb::model::Forwarding;
use lab::eventually;

use crate::plan::Plan;
use crate::report::{heading, row};
use crate::site::{self, CONNECTIONS_EACH, KUBELETS, Site};
use crate::{load, machine};

/// The longest that a daemon goes between two listings of conntrack's table.
const PERIOD: Duration = Duration::from_secs(15);
/// Descriptors that this process needs besides one for each client.
const SPARE_DESCRIPTORS: u64 = 500;

pub fn crowd(plan: &Plan) {
    let site = Site::start(Forwarding::Direct, &lab::binary());
    let (clients, service) = (&site.cluster.client_host, site.cluster.service);
    let room = machine::open_file_limit().saturating_sub(SPARE_DESCRIPTORS);
    let addresses = KUBELETS.min(room as usize / CONNECTIONS_EACH);
    let (connections, entries) = (addresses * CONNECTIONS_EACH, 10 * addresses);
    let route = |number| (site::client(number), service);
    let resting = PERIOD * plan.rounds_up_to(2) as u32;

    heading(&format!(
        "The daemons with {connections} direct connections from {addresses} addresses"
    ));
    let _open = observe(&site, (connections, addresses), resting, || {
        let routes = (0..connections).map(|number| route(number % addresses));
        clients.run(|| load::visit_each(routes, 16, load::keep))
    });
    heading(&format!("The same, with {entries} stick entries"));
    observe(&site, (connections, entries), resting, || {
        clients.run(|| load::visit_each((addresses..entries).map(route), 16, drop))
    });
    site.assert_unchanged();
}

/// Reports the cost of `growth`, which ends with so many connections and stick entries, and then
/// the cost of keeping them.
fn observe<T>(
    site: &Site,
    (connections, entries): (usize, usize),
    resting: Duration,
    growth: impl FnOnce() -> T,
) -> T {
    let daemons = site.roles();
    let used = || {
        let daemons = daemons.each_ref();
        daemons.map(|(_, process)| machine::processor_time(process))
    };
    let (start, before) = (Instant::now(), used());
    let grown = growth();
    row(
        "seconds to connect",
        format!("{:.1}", start.elapsed().as_secs_f64()),
    );
    sleep(Duration::from_secs(2));
    eventually("the daemons know every connection and client", || {
        let all: Vec<_> = site.cluster.nodes.iter().map(lab::Node::status).collect();
        let direct = all.iter().map(|one| one.forwarding.direct_connections);
        let mut tables = all.iter().map(|one| one.frontend.stick_entries);
        direct.sum::<u64>() == connections as u64 && tables.all(|size| size >= entries as u64)
    });
    let settled = used();
    sleep(resting);
    let rested = used();
    for (index, (role, process)) in daemons.iter().enumerate() {
        let growing = (settled[index] - before[index]).as_millis();
        let share = 100.0 * (rested[index] - settled[index]).div_duration_f64(resting);
        let memory = machine::resident_bytes(process) / 1e6;
        row(
            role,
            format!("{memory:.1} MB; {growing} ms of CPU to get there, then {share:.2}% of a core"),
        );
    }
    grown
}
