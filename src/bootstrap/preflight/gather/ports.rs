//! Finds the ports that the daemon could not bind, and who has them.

use std::fs;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;

use socket2::{Domain, Socket, Type};

use crate::bootstrap::preflight::facts::{BindError, BusyPort, Program};
use crate::config::Config;

pub fn busy(config: &Config, intercepts: bool, is_listed: bool) -> Vec<BusyPort> {
    let mut wanted = vec![("admin.listen", config.admin.listen.0)];
    // The apiserver may keep a shared port: the VIP's connections are taken ahead of it.
    if !intercepts {
        wanted.insert(0, ("port", (config.listen_address.0, config.port).into()));
    }
    if is_listed && config.has_secret() {
        wanted.push(("peerPort", (Ipv6Addr::UNSPECIFIED, config.peer_port).into()));
    }
    let check = |(key, address): (&'static str, SocketAddr)| {
        let port = address.port();
        let error = try_bind(address).err()?;
        let error = match error.kind() {
            ErrorKind::AddrInUse => BindError::InUse(listener_on(port)),
            ErrorKind::AddrNotAvailable if config.vip_addresses().contains(&address.ip()) => {
                return None;
            }
            _ => BindError::Unbindable(format!("{address}: {error}")),
        };
        Some(BusyPort { key, port, error })
    };
    wanted.into_iter().filter_map(check).collect()
}

/// Never listens, so it takes no client, and a daemon that starts meanwhile can still bind.
fn try_bind(address: SocketAddr) -> io::Result<()> {
    let socket = match Socket::new(Domain::for_address(address), Type::STREAM, None) {
        Err(_) if address.ip() == Ipv6Addr::UNSPECIFIED => {
            return try_bind((Ipv4Addr::UNSPECIFIED, address.port()).into());
        }
        socket => socket?,
    };
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())
}

fn listener_on(port: u16) -> Option<Program> {
    const LISTEN: &str = "0A";
    let suffix = format!(":{port:04X}");
    let tables = ["tcp", "tcp6"].map(|name| fs::read_to_string(format!("/proc/net/{name}")));
    let socket = |row: &str| match row.split_whitespace().collect::<Vec<_>>()[..] {
        [_, local, _, LISTEN, _, _, _, _, _, inode, ..] if local.ends_with(&suffix) => {
            Some(format!("socket:[{inode}]"))
        }
        _ => None,
    };
    let rows = tables.iter().flatten().flat_map(|table| table.lines());
    let sockets: Vec<String> = rows.filter_map(socket).collect();

    fs::read_dir("/proc").ok()?.flatten().find_map(|process| {
        let pid = process.file_name().to_str()?.parse().ok()?;
        let descriptors = fs::read_dir(process.path().join("fd")).ok()?.flatten();
        let mut targets = descriptors.filter_map(|entry| fs::read_link(entry.path()).ok());
        targets.find(|target| sockets.iter().any(|socket| Path::new(socket) == target))?;
        let read = |name| fs::read_to_string(process.path().join(name)).unwrap_or_default();
        // A dynamically linked build runs under its loader's name.
        let is_kubeha_lb = read("cmdline")
            .split('\0')
            .any(|word| word.rsplit('/').next() == Some("kubeha-lb"));
        Some(Program {
            name: read("comm").trim().to_owned(),
            pid,
            is_kubeha_lb,
        })
    })
}
