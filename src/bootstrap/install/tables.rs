//! Takes our nftables tables off the host. Those of direct forwarding outlive even a clean stop.

use std::collections::BTreeSet;
use std::io;
use std::net::SocketAddr;

use anyhow::Context;

use super::{Action, Outcome};
use crate::config::Config;
use crate::datapath::direct;
use crate::model::ClientConnection;
use crate::net::conntrack::Conntrack;
use crate::net::netlink::tolerating;
use crate::net::nftables::{Family, Nftables, Table, UNSUPPORTED};
use crate::net::{Interception, Segment, SegmentSender};

/// The table for port 6443 has this name. Those of direct forwarding add a VIP and its port.
const NAME: &str = "kubeha_lb";
const INTERCEPTION: &str = "the nftables table";

pub fn remove(config: &Config, outcome: &mut Outcome) -> anyhow::Result<()> {
    if Interception::remove()? {
        outcome.record(INTERCEPTION, Action::Remove);
    }
    let failure = "cannot remove the nftables tables of direct forwarding";
    // The config may be gone, or have another VIP by now.
    let mut services: BTreeSet<_> = list()
        .context(failure)?
        .iter()
        .filter_map(service)
        .collect();
    if services.is_empty() {
        return Ok(());
    }
    services.extend(
        config
            .vip
            .iter()
            .map(|vip| SocketAddr::new(vip.ip, config.port)),
    );
    let services = Vec::from_iter(services);
    let connections = connections_to(&services).unwrap_or_default();
    for table in direct::remove_rules(&services).context(failure)? {
        outcome.record(format_args!("the nftables table {table}"), Action::Remove);
    }
    wake(&connections);
    Ok(())
}

fn connections_to(services: &[SocketAddr]) -> io::Result<Vec<ClientConnection>> {
    let conntrack = Conntrack::open()?;
    let mut connections = Vec::new();
    for service in services {
        let entries = conntrack.list(&[*service])?;
        connections.extend(entries.iter().map(|entry| entry.connection));
    }
    Ok(connections)
}

/// Draws a packet from each idle client, which the holder answers with a reset. No other node
/// knows of the clients on this one. If it fails, they notice at their next request.
fn wake(connections: &[ClientConnection]) {
    let Ok(sender) = SegmentSender::open(None) else {
        return;
    };
    for ClientConnection { client, service } in connections {
        let _ = sender.send(Segment::stray_syn_ack(*service, *client));
    }
}

/// Records what [`remove`] would.
pub fn foresee(outcome: &mut Outcome) {
    match list() {
        Ok(tables) => tables.iter().for_each(|table| match table.family {
            Family::Inet => outcome.record(INTERCEPTION, Action::Remove),
            _ => outcome.record(format_args!("the nftables table {table}"), Action::Remove),
        }),
        Err(error) => outcome.warnings.push(format!(
            "cannot look for nftables tables to remove: {error}; run this as root"
        )),
    }
}

fn list() -> io::Result<Vec<Table>> {
    let all = Nftables::open().and_then(|nftables| {
        let families = [Family::Inet, Family::Netdev, Family::Ip, Family::Ip6];
        let tables = families.into_iter().map(|family| nftables.tables(family));
        Ok(tables.collect::<io::Result<Vec<_>>>()?.concat())
    });
    let mut tables = tolerating(&UNSUPPORTED, all)?;
    tables.retain(|table| match table.family {
        Family::Inet => table.name == NAME,
        _ => service(table).is_some(),
    });
    Ok(tables)
}

/// Reads a name such as `kubeha_lb_192_0_2_100_8443`.
fn service(table: &Table) -> Option<SocketAddr> {
    let rest = table.name.strip_prefix(NAME)?.strip_prefix('_')?;
    let (vip, port) = rest.rsplit_once('_')?;
    let with = |separator| vip.replace('_', separator).parse().ok();
    let vip = with(".").or_else(|| with(":"))?;
    Some(SocketAddr::new(vip, port.parse().ok()?))
}
