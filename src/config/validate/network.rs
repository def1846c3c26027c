//! Checks the addresses, the ports and the election's settings.

use std::collections::HashSet;
use std::hash::Hash;
use std::net::IpAddr;
use std::time::Duration;

use crate::config::{APISERVER_PORT, Config, Fault, Host, Node, Period};

const MAX_VIPS: usize = 20;

pub(super) fn vips(config: &Config, faults: &mut Vec<Fault>) {
    if config.vip.len() > MAX_VIPS {
        faults.push(Fault::error(
            "vip",
            "there are too many VIPs",
            format!("list at most {MAX_VIPS}"),
        ));
    }
    let addresses = config.vip_addresses();
    for index in repeats(&addresses) {
        let cause = format!("{} is listed twice", addresses[index]);
        faults.push(Fault::error(format!("vip[{index}]"), cause, "remove one"));
    }
    for (index, ip) in addresses.into_iter().enumerate() {
        let owner = config.nodes.iter().find(|node| {
            node.address.0 == ip || node.secondary_address.is_some_and(|second| second.0 == ip)
        });
        let cause = match owner {
            Some(node) => format!("the VIP {ip} is the address of node {}", node.name),
            None if !is_host_address(ip) || ip.is_loopback() => format!("{ip} can't be a VIP"),
            None => continue,
        };
        let fix = "choose an unused address on the nodes' network";
        faults.push(Fault::error(format!("vip[{index}]"), cause, fix));
    }
    let listen = config.listen_address.0;
    let reaches = |vip: IpAddr| {
        vip == listen || (listen.is_unspecified() && (listen.is_ipv6() || vip.is_ipv4()))
    };
    if let Some(vip) = config.vip.iter().find(|vip| !reaches(vip.ip)) {
        let cause = format!(
            "a listener on {listen} gets no connections to the VIP {}",
            vip.ip
        );
        faults.push(Fault::error(
            "listenAddress",
            cause,
            "remove `listenAddress`",
        ));
    }
}

pub(super) fn nodes(config: &Config, faults: &mut Vec<Fault>) {
    for index in repeats(config.nodes.iter().map(|node| &node.name)) {
        let cause = format!("two nodes are named {}", config.nodes[index].name);
        faults.push(Fault::error(
            format!("nodes[{index}].name"),
            cause,
            "give each its own name",
        ));
    }
    for index in repeats(config.nodes.iter().map(|node| node.address)) {
        let cause = format!("two nodes have the address {}", config.nodes[index].address);
        faults.push(Fault::error(
            format!("nodes[{index}].address"),
            cause,
            "give each its own address",
        ));
    }
    let never_holds = |node: &Node| node.priority == Some(0);
    if !config.vip.is_empty() && !config.nodes.is_empty() && config.nodes.iter().all(never_holds) {
        faults.push(Fault::error(
            "nodes[0].priority",
            "every node has priority 0, so none would ever hold the VIP",
            "give at least one a higher priority",
        ));
    }
    interface("interface", config.interface.as_deref(), faults);
    for (index, node) in config.nodes.iter().enumerate() {
        let path = |key: &str| format!("nodes[{index}].{key}");
        let ip = node.address.0;
        name(&path("name"), &node.name, faults);
        interface(&path("interface"), node.interface.as_deref(), faults);
        if !is_host_address(ip) {
            let cause = format!("{ip} can't be a node's address");
            faults.push(Fault::error(
                path("address"),
                cause,
                "write the address that other nodes reach it on",
            ));
        }
        if ip.is_ipv4() != config.nodes[0].address.0.is_ipv4() {
            let cause = "nodes with IPv4 and IPv6 addresses can't hear each other";
            faults.push(Fault::error(
                path("address"),
                cause,
                "use one family, and `secondaryAddress` for the other",
            ));
        }
        if node
            .secondary_address
            .is_some_and(|second| second.0.is_ipv4() == ip.is_ipv4())
        {
            let cause = "`secondaryAddress` is of the same IP family as `address`";
            faults.push(Fault::error(
                path("secondaryAddress"),
                cause,
                "write the other family's address, or remove it",
            ));
        }
    }
}

pub(super) fn backends(config: &Config, faults: &mut Vec<Fault>) {
    if config.backends.is_empty() && !config.awaits_backends() {
        faults.push(Fault::error(
            "backends",
            "there is nothing to balance to",
            "list `nodes` or `backends`",
        ));
    }
    // Faults in derived backends are already reported as faults in the nodes.
    if config.backends == config.backends_from_nodes() {
        return;
    }
    for index in repeats(config.backends.iter().map(|backend| &backend.name)) {
        let cause = format!("two backends are named {}", config.backends[index].name);
        faults.push(Fault::error(
            format!("backends[{index}].name"),
            cause,
            "give each its own name",
        ));
    }
    for (index, backend) in config.backends.iter().enumerate() {
        name(&format!("backends[{index}].name"), &backend.name, faults);
        let Host::Ip(ip) = backend.address.host else {
            continue;
        };
        let path = format!("backends[{index}].address");
        if !is_host_address(ip) {
            faults.push(Fault::error(
                path,
                format!("{ip} can't be a backend"),
                "write the apiserver's own address",
            ));
        } else if config.vip_addresses().contains(&ip) && backend.address.port == config.port {
            let cause = "this backend is the VIP itself, so connections would loop";
            faults.push(Fault::error(
                path,
                cause,
                "write the apiserver's own address",
            ));
        } else if matches!(ip, IpAddr::V6(ip) if ip.segments()[7] == 0x6443) {
            let cause = format!("the 6443 in {ip} is read as part of the address");
            let fix = "if it is the port, write the address as in \"[2001:db8::11]:6443\"";
            faults.push(Fault::warning(path, cause, fix));
        }
    }
    if config.backends.iter().all(|backend| backend.weight == 0) && !config.backends.is_empty() {
        faults.push(Fault::error(
            "backends",
            "every backend has weight 0",
            "give at least one a weight",
        ));
    }
}

pub(super) fn ports(config: &Config, faults: &mut Vec<Fault>) {
    let ports = [
        ("port", config.port),
        ("admin.listen", config.admin.listen.0.port()),
        ("peerPort", config.peer_port),
    ];
    let has_peer_channel = config.has_secret();
    let used = &ports[..if has_peer_channel { 3 } else { 2 }];
    for index in repeats(used.iter().map(|(_, port)| port)) {
        let (key, port) = used[index];
        let others: Vec<_> = used
            .iter()
            .filter(|other| other.1 == port)
            .map(|other| other.0)
            .collect();
        let cause = format!("`{}` are both port {port}", others.join("` and `"));
        faults.push(Fault::error(key, cause, "give each its own port"));
    }
    let is_on_a_node = |ip| config.nodes.iter().any(|node| node.address.0 == ip);
    let local_backends = config
        .backends
        .iter()
        .filter_map(|backend| backend.address.socket_addr());
    let taken: Vec<u16> = local_backends
        .filter(|it| is_on_a_node(it.ip()))
        .map(|it| it.port())
        .chain(config.awaits_backends().then_some(APISERVER_PORT))
        .collect();
    // Only `port` can be shared with an apiserver.
    for (key, port) in used[1..].iter().filter(|(_, port)| taken.contains(port)) {
        let cause = format!("`{key}` is {port}, which a node's apiserver listens on");
        faults.push(Fault::error(*key, cause, "choose another port"));
    }
}

pub(super) fn vrrp(config: &Config, faults: &mut Vec<Fault>) {
    let vrrp = &config.vrrp;
    // What each version's interval field can hold.
    let (step, longest) = match vrrp.version {
        2 => (Duration::from_secs(1), Duration::from_secs(255)),
        _ => (Duration::from_millis(10), Duration::from_millis(40_950)),
    };
    let interval = vrrp.advert_interval.0;
    if !(step..=longest).contains(&interval) || !interval.as_nanos().is_multiple_of(step.as_nanos())
    {
        let cause = format!(
            "VRRP version {} can't advertise every {}",
            vrrp.version, vrrp.advert_interval
        );
        let fix = format!(
            "write a multiple of {}, up to {}",
            Period(step),
            Period(longest)
        );
        faults.push(Fault::error("vrrp.advertInterval", cause, fix));
    }
    let over_ipv6 = match config.nodes.first() {
        Some(node) => node.address.0.is_ipv6(),
        None => config.vip.first().is_some_and(|vip| vip.ip.is_ipv6()),
    };
    if vrrp.version == 2 && over_ipv6 {
        faults.push(Fault::error(
            "vrrp.version",
            "VRRP version 2 has no IPv6",
            "set `version: 3`",
        ));
    }
    match &vrrp.password {
        Some(_) if vrrp.version == 3 => {
            faults.push(Fault::warning(
                "vrrp.password",
                "VRRP version 3 sends no password",
                "remove `password`",
            ));
        }
        Some(password) if password.expose().len() > 8 => {
            let cause = "only the first 8 bytes of a VRRP password count";
            faults.push(Fault::warning(
                "vrrp.password",
                cause,
                "shorten it, as keepalived does silently",
            ));
        }
        _ => {}
    }
    if !vrrp.preempt && !vrrp.preempt_delay.0.is_zero() {
        faults.push(Fault::warning(
            "vrrp.preemptDelay",
            "`preemptDelay` has no effect",
            "set `preempt: true`, or remove it",
        ));
    }
}

/// Names travel in space-separated socket commands and in peer messages.
pub fn is_name(name: &str) -> bool {
    (1..=253).contains(&name.len()) && !name.chars().any(|c| c.is_whitespace() || c.is_control())
}

fn name(path: &str, name: &str, faults: &mut Vec<Fault>) {
    if !is_name(name) {
        faults.push(Fault::error(
            path,
            "this can't be a name",
            "write 1 to 253 characters, with no spaces",
        ));
    }
}

/// The kernel's `dev_valid_name`.
fn interface(path: &str, name: Option<&str>, faults: &mut Vec<Fault>) {
    let forbidden = |c: char| c.is_whitespace() || c.is_control() || c == '/' || c == ':';
    if name.is_some_and(|name| !(1..=15).contains(&name.len()) || name.chars().any(forbidden)) {
        faults.push(Fault::error(
            path,
            "this can't be an interface's name",
            "copy one from `ip link`",
        ));
    }
}

pub fn is_host_address(ip: IpAddr) -> bool {
    !ip.is_unspecified() && !ip.is_multicast() && ip != IpAddr::from([255; 4])
}

/// The index of each item that equals an earlier one.
pub(super) fn repeats<T: Eq + Hash>(items: impl IntoIterator<Item = T>) -> Vec<usize> {
    let mut seen = HashSet::new();
    let numbered = items.into_iter().enumerate();
    numbered
        .filter_map(|(index, item)| (!seen.insert(item)).then_some(index))
        .collect()
}
