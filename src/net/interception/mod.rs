//! Serves the VIP on a port where the local apiserver already listens on every address.
//! docs/port-6443.md shows the table and explains each rule.

mod nftables;

use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};
use std::time::Duration;

use libc::{IPPROTO_TCP, IPPROTO_UDP};
use rtnetlink::sys::protocols::NETLINK_NETFILTER;

use super::Result;
use super::error::Doing;
use super::netlink::{Channel, tolerating};
use nftables::{Batch, Rule};

const TABLE: &str = "kubeha_lb";
const PREROUTING: &str = "prerouting";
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
pub struct Interception {
    channel: Channel,
    table: Batch,
    heartbeat: UdpSocket,
    heartbeat_to: SocketAddr,
}

impl Interception {
    /// Hands connections for each of `vips` at `port` to the listener of the same family, which
    /// must be `IP_TRANSPARENT`. Any earlier table is replaced in the same step.
    pub fn install(vips: &[IpAddr], port: u16, listeners: &[SocketAddr]) -> Result<Self> {
        let heartbeat_to = (Ipv4Addr::LOCALHOST, port).into();
        let open = || {
            let heartbeat = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
            heartbeat.set_nonblocking(true)?;
            Ok(Self {
                channel: Channel::open(NETLINK_NETFILTER)?,
                table: table(vips, port, listeners, heartbeat_to)?,
                heartbeat,
                heartbeat_to,
            })
        };
        let interception = explained(open())?;
        explained(interception.channel.execute(&interception.table.encode()))?;
        interception.beat();
        Ok(interception)
    }

    /// Restores the table if it has lost rules, and says whether it had to. Call it every
    /// second: that also tells the table that the daemon lives.
    pub fn ensure(&self) -> Result<bool> {
        let rules = (self.channel).query(&nftables::list_rules(TABLE), |_| Some(()));
        let rules = explained(tolerating(&[libc::ENOENT], rules))?;
        let is_damaged = rules.len() != self.table.rule_count();
        if is_damaged {
            explained(self.channel.execute(&self.table.encode()))?;
        }
        self.beat();
        Ok(is_damaged)
    }

    /// Removes the table, whichever process made it, and says whether there was one.
    pub fn remove() -> Result<bool> {
        let removed = Channel::open(NETLINK_NETFILTER).and_then(|channel| {
            channel.execute(&Batch::new(TABLE).delete_table().encode())?;
            Ok(true)
        });
        tolerating(&UNSUPPORTED, removed).doing(format_args!("remove nftables table inet {TABLE}"))
    }

    /// A packet, not a transaction: each of those makes every other user of nftables, such as
    /// kube-proxy, read the rule set again.
    fn beat(&self) {
        // If it is lost, a crash only takes longer to notice.
        let _ = self.heartbeat.send_to(&[], self.heartbeat_to);
    }
}

fn table(
    vips: &[IpAddr],
    port: u16,
    listeners: &[SocketAddr],
    heartbeat_to: SocketAddr,
) -> std::io::Result<Batch> {
    let mut table = Batch::new(TABLE);
    // Adding first lets the deletion succeed whether or not there was one.
    (table.add_table().delete_table().add_table())
        .add_port_set(ALIVE, ALIVE_FOR)
        .add_chain(PREROUTING, libc::NF_INET_PRE_ROUTING, PREROUTING_PRIORITY)
        .add_chain(INPUT, libc::NF_INET_LOCAL_IN, libc::NF_IP_PRI_MANGLE - 10);
    for vip in vips {
        let mut listeners = listeners.iter();
        let listener = listeners.find(|listener| listener.is_ipv4() == vip.is_ipv4());
        let missing = || std::io::Error::other(format!("{vip} has no listener of its family"));
        let service = Rule::toward((*vip, port).into(), IPPROTO_TCP);
        // A backup forwards its pods' packets to the holder, and must leave those alone.
        let ours = service.clone().if_local();
        let take = ours.clone().tproxy(*listener.ok_or_else(missing)?);
        // With the daemon dead, the apiserver would answer, and witnesses would see no failure.
        let refuse = ours.if_opening().if_port_in(ALIVE).mark(UNCLAIMED_MARK);
        table
            .add_rule(PREROUTING, take.verdict(libc::NF_ACCEPT))
            .add_rule(PREROUTING, refuse)
            .add_rule(INPUT, service.if_marked(UNCLAIMED_MARK).reset());
    }
    let heartbeat = Rule::toward(heartbeat_to, IPPROTO_UDP).refresh_port_in(ALIVE);
    table.add_rule(PREROUTING, heartbeat.verdict(libc::NF_DROP));
    Ok(table)
}

fn explained<T>(result: std::io::Result<T>) -> Result<T> {
    let fix = "sharing the apiserver's port needs Linux 4.19 or later with the modules \
               nft_tproxy, nft_fib_inet and nft_reject_inet; or set `port` to a free one";
    (result.doing(format_args!("set up nftables table inet {TABLE}")))
        .map_err(|error| error.advising(&UNSUPPORTED, fix))
}
