//! The nftables table that lets the VIP share the apiserver's port.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, TcpListener};

use kubeha_lb::net::Interception;
use lab::{Host, Lab, VIP, VIP6, eventually, wait_for};
use socket2::{Domain, Socket, Type};

use super::inside::{Inside, hold, ip};

pub const PORT: u16 = 6443;

/// As ufw and firewalld set a host up.
pub const FIREWALL: &str = "table inet firewall { chain input {
    type filter hook input priority 0; policy drop
    ct state established,related accept
    iif lo accept
    meta l4proto ipv6-icmp accept
    ct state invalid drop
    tcp dport 6443 accept
}; }";

#[derive(Debug, PartialEq)]
enum Served {
    ByUs,
    ByApiserver,
}

/// A host with an apiserver's socket, our listeners and the table.
pub struct Intercepted {
    apiserver: TcpListener,
    listeners: Vec<TcpListener>,
    table: Inside<Interception>,
}

impl Intercepted {
    pub fn on(host: &Host) -> Self {
        let apiserver = listen(host, (ip("::"), PORT).into(), false);
        let (listeners, table) = install(host);
        Self {
            apiserver,
            listeners,
            table,
        }
    }

    fn serves(&self, client: &Host, address: IpAddr) -> Result<Served, ErrorKind> {
        let service = SocketAddr::new(address, PORT);
        let _stream = client.client().tcp(service).map_err(|error| error.kind())?;
        Ok(wait_for("a listener on this host accepts", || {
            let mut ours = self.listeners.iter();
            if let Some((stream, _)) = ours.find_map(|listener| listener.accept().ok()) {
                assert_eq!(stream.local_addr().unwrap(), service);
                return Some(Served::ByUs);
            }
            self.apiserver.accept().ok().map(|_| Served::ByApiserver)
        }))
    }
}

fn install(host: &Host) -> (Vec<TcpListener>, Inside<Interception>) {
    let listeners = ["127.0.0.1", "::1"].map(|own| listen(host, (ip(own), 0).into(), true));
    let addresses = listeners.each_ref().map(|own| own.local_addr().unwrap());
    let install = |_: &_| Interception::install(&[VIP, VIP6], PORT, &addresses).unwrap();
    (listeners.into(), Inside::open(host, install))
}

fn listen(host: &Host, address: SocketAddr, is_transparent: bool) -> TcpListener {
    let listen = || -> io::Result<_> {
        let kind = Type::STREAM.nonblocking();
        let socket = Socket::new(Domain::for_address(address), kind, None)?;
        socket.set_ip_transparent_v4(is_transparent)?;
        socket.bind(&address.into())?;
        socket.listen(128)?;
        Ok(socket.into())
    };
    host.run(listen).unwrap()
}

/// A pod that `node` routes and masquerades, on a link of its own or on a bridge.
pub fn pod_behind(node: &Host, is_bridged: bool) -> Host {
    let pod = node.lab().unplugged_host("pod", 60);
    let pid = pod.namespace_pid();
    node.ip(&format!(
        "link add pod up type veth peer name eth0 netns {pid}"
    ));
    if is_bridged {
        node.ip("link add cni0 up type bridge mcast_snooping 0\nlink set pod master cni0");
        // Kubernetes asks for these.
        node.sysctl("bridge/bridge-nf-call-iptables", "1");
        node.sysctl("bridge/bridge-nf-call-ip6tables", "1");
    }
    let gateway = if is_bridged { "cni0" } else { "pod" };
    pod.ip("link set eth0 up
         address add 198.51.100.2/24 dev eth0
         address add 2001:db8:1::2/64 dev eth0 nodad
         route add default via 198.51.100.1
         route add default via 2001:db8:1::1
         link show eth0");
    node.ip(&format!(
        "address add 198.51.100.1/24 dev {gateway}
         address add 2001:db8:1::1/64 dev {gateway} nodad
         address add fe80::1/64 dev {gateway} nodad
         link show pod
         link show {gateway}"
    ));
    node.sysctl("ipv4/ip_forward", "1");
    node.sysctl("ipv6/conf/all/forwarding", "1");
    node.nft(
        "table inet pods {
             chain out { type nat hook postrouting priority 100; iifname { pod, cni0 } masquerade; }
             chain through { type filter hook forward priority 0; ct state invalid drop; }
         }",
    );
    pod
}

fn holder(lab: &Lab) -> (Host, Intercepted) {
    let host = lab.host("holder", 11);
    let intercepted = Intercepted::on(&host);
    hold(&host, VIP);
    hold(&host, VIP6);
    (host, intercepted)
}

#[test]
fn the_vip_is_ours_and_the_nodes_address_is_the_apiservers() {
    let lab = Lab::new();
    let ((host, holder), remote) = (holder(&lab), lab.host("client", 50));
    let pod = pod_behind(&host, false);
    host.nft(FIREWALL);
    for vip in [VIP, VIP6] {
        for client in [&remote, &host, &pod] {
            assert_eq!(holder.serves(client, vip), Ok(Served::ByUs));
            let own = host.address_like(vip);
            assert_eq!(holder.serves(client, own), Ok(Served::ByApiserver));
        }
    }
}

#[test]
fn clients_that_come_through_a_bridge_are_served() {
    let (host, mut holder) = holder(&Lab::new());
    let pod = pod_behind(&host, true);
    host.nft(FIREWALL);
    assert!(!holder.table.with(Interception::ensure).unwrap());
    for vip in [VIP, VIP6] {
        assert_eq!(holder.serves(&pod, vip), Ok(Served::ByUs));
        assert_eq!(holder.serves(&host, vip), Ok(Served::ByUs));
    }
    holder.listeners.clear();
    for vip in [VIP, VIP6] {
        holder.table.with(Interception::ensure).unwrap();
        assert_eq!(holder.serves(&pod, vip), Err(ErrorKind::ConnectionRefused));
    }
}

#[test]
fn a_backup_and_its_pods_reach_the_holder() {
    let lab = Lab::new();
    let ((_host, holder), backup) = (holder(&lab), lab.host("backup", 12));
    let (_table, pod) = (Intercepted::on(&backup), pod_behind(&backup, false));
    for vip in [VIP, VIP6] {
        assert_eq!(holder.serves(&backup, vip), Ok(Served::ByUs));
        assert_eq!(holder.serves(&pod, vip), Ok(Served::ByUs));
    }
}

#[test]
fn a_dead_daemon_refuses_and_its_table_then_stands_aside() {
    let lab = Lab::new();
    let ((host, mut holder), client) = (holder(&lab), lab.host("client", 50));
    host.nft(FIREWALL);
    holder.listeners.clear();
    for (client, vip) in [(&client, VIP), (&client, VIP6), (&host, VIP), (&host, VIP6)] {
        holder.table.with(Interception::ensure).unwrap();
        let refused = Err(ErrorKind::ConnectionRefused);
        assert_eq!(holder.serves(client, vip), refused);
    }
    eventually("whoever has the port next can use it", || {
        holder.serves(&client, VIP) == Ok(Served::ByApiserver)
    });

    (holder.listeners, holder.table) = install(&host);
    assert_eq!(holder.serves(&client, VIP), Ok(Served::ByUs));
    assert!(!holder.table.with(Interception::ensure).unwrap());
}

#[test]
fn a_damaged_table_is_restored_and_a_whole_one_left_alone() {
    let lab = Lab::new();
    let ((host, holder), client) = (holder(&lab), lab.host("client", 50));
    for damage in [
        "flush ruleset",
        "flush table inet kubeha_lb_192_0_2_100_6443",
        "flush chain inet kubeha_lb_192_0_2_100_6443 prerouting",
    ] {
        host.nft(damage);
        assert_eq!(holder.serves(&client, VIP), Ok(Served::ByApiserver));
        assert!(holder.table.with(Interception::ensure).unwrap());
        assert_eq!(holder.serves(&client, VIP), Ok(Served::ByUs));
        host.nft(FIREWALL);
        assert!(!holder.table.with(Interception::ensure).unwrap());
    }
}

#[test]
fn a_table_that_nft_saved_from_an_earlier_process_is_replaced() {
    let lab = Lab::new();
    let ((host, mut holder), client) = (holder(&lab), lab.host("client", 50));
    let _pod = pod_behind(&host, true);
    holder.table.with(Interception::ensure).unwrap();
    let saved = host.nft("list ruleset");
    (holder.listeners, holder.table) = install(&host);
    host.nft(&format!("flush ruleset\n{saved}"));
    assert!(holder.table.with(Interception::ensure).unwrap());
    assert_eq!(holder.serves(&client, VIP), Ok(Served::ByUs));
}

#[test]
fn removal_leaves_other_tables_and_can_be_repeated() {
    let (host, holder) = holder(&Lab::new());
    host.nft(FIREWALL);
    let remove = || Interception::remove_leftovers(&[VIP], &[]).unwrap().len();
    assert_eq!((host.run(remove), host.run(remove)), (1, 0));
    holder.table.with(Interception::remove).unwrap();
    assert_eq!(host.nft("list tables").trim(), "table inet firewall");
}
