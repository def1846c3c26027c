//! Serves the VIP on a port where the local apiserver already listens on every address.
//! docs/port-6443.md shows the table and explains each rule.

mod nftables;

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use libc::{IPPROTO_TCP, IPPROTO_UDP};
use rtnetlink::sys::protocols::NETLINK_NETFILTER;

use super::error::ErrorContext;
use super::netlink::{Connection, tolerating};
use super::{Netlink, Result};
use nftables::{Batch, Rule};

use crate::sync::lock;

const TABLE: &str = "kubeha_lb";
const PREROUTING: &str = "prerouting";
/// `br_netfilter` runs prerouting inside the bridge, after which the IP layer forgets the socket
/// that `tproxy` chose, and a hook of the very first priority skips the rest of prerouting there.
/// Among equal priorities the newest hook runs first, so this chain gets in ahead of that one.
const BRIDGED: &str = "bridged";
const INPUT: &str = "input";
/// Holds the port for as long as the daemon keeps calling [`Interception::ensure`].
const ALIVE: &str = "alive";
/// Outlasts the VIP's lease.
const ALIVE_FOR: Duration = Duration::from_secs(5);
/// Carries "nobody took it" to the input chain, since `reject` is allowed in prerouting only
/// from Linux 5.11. It avoids the bits of kube-proxy, Calico and Cilium.
const UNCLAIMED_MARK: u32 = 0x70;
/// Just after destination NAT, so that we see where a packet really goes.
const PREROUTING_PRIORITY: i32 = libc::NF_IP_PRI_NAT_DST + 10;

/// How a kernel without nftables, or without one of our expressions, answers.
const UNSUPPORTED: [i32; 5] = [
    libc::ENOENT,
    libc::EOPNOTSUPP,
    libc::EPROTONOSUPPORT,
    libc::EAFNOSUPPORT,
    libc::EINVAL,
];

/// Our nftables table. It acts only while a VIP is on this host, so it can stay on a backup.
/// Dropping this leaves the table, as a crash would: call [`Interception::remove`].
#[derive(Debug)]
pub struct Interception {
    /// Each VIP with its port, and the listener that takes its connections.
    services: Vec<(SocketAddr, SocketAddr)>,
    nftables: Connection,
    links: Netlink,
    heartbeat: UdpSocket,
    heartbeat_to: SocketAddr,
    installed: Mutex<Installed>,
}

#[derive(Debug, Default)]
struct Installed {
    /// As the kernel lists them. Counting would miss a saved table of an earlier process.
    rules: Vec<Vec<u8>>,
    covers_bridges: bool,
}

impl Interception {
    /// Hands connections for each of `vips` at `port` to the listener of the same family, which
    /// must be `IP_TRANSPARENT`. Any earlier table is replaced in the same step.
    pub fn install(vips: &[IpAddr], port: u16, listeners: &[SocketAddr]) -> Result<Self> {
        let service = |vip: &IpAddr| {
            let listener = listeners.iter().find(|own| own.is_ipv4() == vip.is_ipv4());
            let missing = || io::Error::other(format!("{vip} has no listener of its family"));
            Ok(((*vip, port).into(), *listener.ok_or_else(missing)?))
        };
        let heartbeat = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))
            .and_then(|socket| socket.set_nonblocking(true).map(|()| socket));
        let interception = Self {
            services: explained(vips.iter().map(service).collect())?,
            nftables: explained(Connection::open(NETLINK_NETFILTER))?,
            links: Netlink::open()?,
            heartbeat: heartbeat.doing("open a UDP socket on 127.0.0.1")?,
            heartbeat_to: (Ipv4Addr::LOCALHOST, port).into(),
            installed: Mutex::default(),
        };
        interception.ensure()?;
        Ok(interception)
    }

    /// Restores the table if its rules were changed, and says whether they were. Call it every
    /// second: that also tells the table that the daemon lives.
    pub fn ensure(&self) -> Result<bool> {
        let mut installed = lock(&self.installed);
        let is_damaged = installed.rules.is_empty() || self.rules()? != installed.rules;
        let covers_bridges = installed.covers_bridges || self.bridges_are_filtered();
        if is_damaged || covers_bridges != installed.covers_bridges {
            let table = self.table(covers_bridges);
            explained(self.nftables.execute(&table.encode()))?;
            let mut rules = self.rules()?;
            if rules.len() != table.rule_count() {
                // Damaged again already: leave it to the next call.
                rules.clear();
            }
            *installed = Installed {
                rules,
                covers_bridges,
            };
        }
        // A packet, not a transaction: each of those makes every other user of nftables, such as
        // kube-proxy, read the rule set again. If it is lost, a crash only takes longer to notice.
        let _ = self.heartbeat.send_to(&[], self.heartbeat_to);
        Ok(is_damaged)
    }

    /// Removes the table, whichever process made it, and says whether there was one.
    pub fn remove() -> Result<bool> {
        let removed = Connection::open(NETLINK_NETFILTER).and_then(|connection| {
            connection.execute(&Batch::new(TABLE).delete_table().encode())?;
            Ok(true)
        });
        tolerating(&UNSUPPORTED, removed).doing(format_args!("remove nftables table inet {TABLE}"))
    }

    fn rules(&self) -> Result<Vec<Vec<u8>>> {
        let rules = (self.nftables).query(&nftables::list_rules(TABLE), nftables::listed_rule);
        explained(tolerating(&[libc::ENOENT], rules))
    }

    /// Whether `br_netfilter` has put its hooks in. It does so with the first bridge, for good.
    fn bridges_are_filtered(&self) -> bool {
        Path::new("/proc/sys/net/bridge").exists() && self.links.has_bridge().unwrap_or(false)
    }

    fn table(&self, covers_bridges: bool) -> Batch {
        let mut table = Batch::new(TABLE);
        // Adding first lets the deletion succeed whether or not there was one.
        (table.add_table().delete_table().add_table())
            .add_port_set(ALIVE, ALIVE_FOR)
            .add_chain(PREROUTING, libc::NF_INET_PRE_ROUTING, PREROUTING_PRIORITY)
            .add_chain(INPUT, libc::NF_INET_LOCAL_IN, libc::NF_IP_PRI_MANGLE - 10);
        if covers_bridges {
            table.add_chain(BRIDGED, libc::NF_INET_PRE_ROUTING, libc::NF_IP_PRI_FIRST);
        }
        for (service, listener) in &self.services {
            let service = Rule::toward(*service, IPPROTO_TCP);
            // A backup forwards its pods' packets to the holder, and must leave those alone.
            let ours = service.clone().if_local();
            let take = ours.clone().tproxy(*listener).verdict(libc::NF_ACCEPT);
            if covers_bridges {
                table.add_rule(BRIDGED, take.clone());
            }
            // With the daemon dead the apiserver would answer, and no witness would see a fault.
            let refuse = ours.if_opening().if_port_in(ALIVE).mark(UNCLAIMED_MARK);
            table
                .add_rule(PREROUTING, take)
                .add_rule(PREROUTING, refuse)
                .add_rule(INPUT, service.if_marked(UNCLAIMED_MARK).reset());
        }
        let heartbeat = Rule::toward(self.heartbeat_to, IPPROTO_UDP).refresh_port_in(ALIVE);
        table.add_rule(PREROUTING, heartbeat.verdict(libc::NF_DROP));
        table
    }
}

fn explained<T>(result: io::Result<T>) -> Result<T> {
    let fix = "sharing the apiserver's port needs Linux 4.19 or later with the modules \
               nft_tproxy, nft_fib_inet and nft_reject_inet; or set `port` to a free one";
    (result.doing(format_args!("set up nftables table inet {TABLE}")))
        .map_err(|error| error.advising(&UNSUPPORTED, fix))
}
