//! What the command line and a start do with direct forwarding's rules while no daemon keeps them.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use super::plan::{Choice, Plan, PlannedNode};
use super::probes::send;
use super::table::RuleTable;
use crate::config::APISERVER_PORT;
use crate::net::conntrack::Conntrack;
use crate::net::netlink::tolerating;
use crate::net::nftables::{Table, UNSUPPORTED};
use crate::net::{Segment, SegmentSender, reservation};
use crate::pool::Method;

/// Tries every kind of rule for `service` in a commit that leaves nothing behind. `node` is any
/// other address of its family. It needs NET_ADMIN.
pub fn try_rules(service: SocketAddr, node: IpAddr) -> io::Result<()> {
    let table = RuleTable::open(service)?;
    let node = PlannedNode {
        address: node,
        port: Some(APISERVER_PORT),
        answers: true,
        is_on_link: true,
        is_searched: true,
        can_accept: true,
        keeps_clients: true,
    };
    for method in [Method::Rotation, Method::ConnectionHash] {
        table.try_out(&Plan {
            services: vec![service],
            interface: "lo".into(),
            link_index: None,
            bridge_mac: None,
            choice: Some(Choice {
                method,
                slots: vec![node.address],
                sticks: true,
            }),
            nodes: vec![node.clone()],
            sticky_expire: Some(Duration::from_secs(60)),
            listens_on_vip: false,
            watches_firewall: true,
        })?;
    }
    Conntrack::open()?.list(&[service]).map(drop)
}

/// Why the rules could not be put in, with the fix.
pub fn refusal(error: &io::Error) -> String {
    let fix = match error.raw_os_error() {
        Some(code) if UNSUPPORTED.contains(&code) => {
            "they need Linux 5.11 or later, with the modules nf_conntrack_netlink, nft_ct, nft_nat, \
             nft_chain_nat, nft_numgen, nft_hash, nft_socket, and nft_dup, nft_fib and nft_reject \
             for the VIP's family; load those, or set `forwarding: relay`"
        }
        Some(libc::EPERM) => {
            "they need NET_ADMIN, and some kernels let no user namespace rewrite packets, as on a \
             rootless node or in an unprivileged container; set `forwarding: relay` there"
        }
        _ => "remove the cause, or set `forwarding: relay`",
    };
    format!("the kernel refuses the rules for direct forwarding: {error}; {fix}")
}

/// The tables on this host, but for those of a running instance whose VIPs are not among `own`.
pub fn leftover_tables(own: &[IpAddr]) -> io::Result<Vec<Table>> {
    let is_anothers = |service: SocketAddr| reservation::is_anothers(service.ip(), own);
    let all = tolerating(&UNSUPPORTED, RuleTable::all())?;
    let tables = all.into_iter().map(|one| one.table);
    Ok(tables
        .filter(|table| !table.service().is_some_and(is_anothers))
        .collect())
}

/// Removes the tables of `vips` on any port but those `in_use`, which left the config while no
/// daemon ran. Their idle clients are made to send a packet, which the holder answers with a reset.
pub fn remove_former_ports(vips: &[IpAddr], in_use: &[u16]) -> io::Result<Vec<Table>> {
    let is_former = |it: SocketAddr| vips.contains(&it.ip()) && !in_use.contains(&it.port());
    let mut tables = leftover_tables(vips)?;
    tables.retain(|table| table.service().is_some_and(is_former));
    if tables.is_empty() {
        return Ok(tables);
    }
    let ports = BTreeSet::from_iter(tables.iter().filter_map(|it| Some(it.service()?.port())));
    let on_each_vip = |port| vips.iter().map(move |vip| SocketAddr::new(*vip, port));
    let services = Vec::from_iter(ports.into_iter().flat_map(on_each_vip));
    let conntrack = Conntrack::open()?;
    let entries = services.iter().map(|it| conntrack.list(&[*it]));
    let entries = Vec::from_iter(entries.flatten().flatten());
    remove_rules(&tables, &services)?;
    let sender = SegmentSender::open(None).map_err(io::Error::other)?;
    for connection in entries.iter().map(|entry| entry.connection) {
        send(
            &sender,
            Segment::stray_syn_ack(connection.service, connection.client),
        );
    }
    Ok(tables)
}

/// Removes `tables`, and conntrack's entries for the connections to `services`.
pub fn remove_rules(tables: &[Table], services: &[SocketAddr]) -> io::Result<()> {
    for mut one in RuleTable::all()? {
        if tables.contains(&one.table) {
            one.remove()?;
        }
    }
    let conntrack = Conntrack::open()?;
    for service in services {
        conntrack.delete(&conntrack.list(&[*service])?)?;
    }
    Ok(())
}
