//! What the command line does with direct forwarding's rules while no daemon runs.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use super::plan::{Choice, Plan, PlannedNode};
use super::table::RuleTable;
use crate::config::APISERVER_PORT;
use crate::net::conntrack::Conntrack;
use crate::net::netlink::tolerating;
use crate::net::nftables::{Table, UNSUPPORTED};
use crate::net::reservation;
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
