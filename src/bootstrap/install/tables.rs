//! Takes our nftables tables off the host. Those of direct forwarding outlive even a clean stop.
//! The tables of another instance that is running stay.

use std::collections::BTreeSet;
use std::io;
use std::net::SocketAddr;

use anyhow::Context;

use super::{Action, Outcome};
use crate::config::Config;
use crate::datapath::direct;
use crate::model::ClientConnection;
use crate::net::conntrack::Conntrack;
use crate::net::nftables::Table;
use crate::net::{Interception, Segment, SegmentSender};

pub fn remove(config: &Config, outcome: &mut Outcome) -> anyhow::Result<()> {
    let own = config.vip_addresses();
    record(&Interception::remove_leftovers(&own, &[])?, outcome);
    let failure = "cannot remove the nftables tables of direct forwarding";
    let tables = direct::leftover_tables(&own).context(failure)?;
    if tables.is_empty() {
        return Ok(());
    }
    // The config may be gone, or have another VIP by now.
    let mut services: BTreeSet<_> = tables.iter().filter_map(Table::service).collect();
    services.extend(
        config
            .vip
            .iter()
            .map(|vip| SocketAddr::new(vip.ip, config.port)),
    );
    let ports = Vec::from_iter(services.iter().map(SocketAddr::port));
    // A table is named for the first VIP of its family, and serves the others too.
    services.extend(
        own.iter()
            .flat_map(|ip| ports.iter().map(|port| SocketAddr::new(*ip, *port))),
    );
    let services = Vec::from_iter(services);
    let connections = connections_to(&services).unwrap_or_default();
    direct::remove_rules(&tables, &services).context(failure)?;
    record(&tables, outcome);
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
pub fn foresee(config: &Config, outcome: &mut Outcome) {
    let own = config.vip_addresses();
    let list = || {
        io::Result::Ok([
            Interception::leftovers(&own)?,
            direct::leftover_tables(&own)?,
        ])
    };
    match list() {
        Ok(tables) => record(&tables.concat(), outcome),
        Err(error) => outcome.warnings.push(format!(
            "cannot look for nftables tables to remove: {error}; run this as root"
        )),
    }
}

fn record(tables: &[Table], outcome: &mut Outcome) {
    for table in tables {
        outcome.record(format_args!("the nftables table {table}"), Action::Remove);
    }
}
