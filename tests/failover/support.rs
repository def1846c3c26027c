//! Observations that several of these tests make.

use std::io::ErrorKind;
use std::net::IpAddr;
use std::time::Duration;

use kubeha_lb::model::{AlarmKind, Role, VipStatus};
use lab::{
    Client, Cluster, Host, INTERFACE, Node, Process, Traffic, Watch, eventually, holds_for,
    wait_for,
};

/// Several times as long as any takeover.
pub const A_WHILE: Duration = Duration::from_secs(2);
/// Well short of the 30 s after which a watch's own keepalive would end it.
pub const RESET_LIMIT: Duration = Duration::from_secs(12);

pub fn vip_status(node: &Node) -> VipStatus {
    node.status().vip.expect("a VIP is configured")
}

pub fn transitions(cluster: &Cluster) -> Vec<u64> {
    let nodes = cluster.nodes.iter();
    nodes.map(|node| vip_status(node).transitions).collect()
}

#[track_caller]
pub fn wait_for_role(node: &Node, role: Role) {
    let what = format!("{} is {role}", node.name());
    eventually(&what, || vip_status(node).role == role);
}

pub fn alarm(node: &Node, kind: AlarmKind) -> Option<String> {
    let mut alarms = node.status().alarms.into_iter();
    alarms
        .find(|alarm| alarm.kind == kind)
        .map(|alarm| alarm.message)
}

#[track_caller]
pub fn wait_for_alarm(node: &Node, kind: AlarmKind) -> String {
    wait_for(&format!("{} raises {kind:?}", node.name()), || {
        alarm(node, kind)
    })
}

#[track_caller]
pub fn becomes_sole_holder(cluster: &Cluster, node: usize) {
    let what = format!("only {} has the VIP", cluster.nodes[node].name());
    eventually(&what, || cluster.holders() == [node]);
}

#[track_caller]
pub fn stays_sole_holder(cluster: &Cluster, node: usize, span: Duration) {
    let what = format!("only {} has the VIP", cluster.nodes[node].name());
    holds_for(span, &what, || cluster.holders() == [node]);
}

/// Starts `first` alone so that it gets the VIP, and then the others.
#[track_caller]
pub fn start_with_holder(cluster: &Cluster, first: usize) {
    cluster.nodes[first].start();
    becomes_sole_holder(cluster, first);
    others(cluster, first).for_each(Node::start);
    assert_eq!(cluster.settle(), first);
}

pub fn others(cluster: &Cluster, node: usize) -> impl Iterator<Item = &Node> {
    let nodes = cluster.nodes.iter().enumerate();
    nodes.filter_map(move |(index, other)| (index != node).then_some(other))
}

#[track_caller]
pub fn serves(cluster: &Cluster) {
    let client = cluster.client().with_timeout(A_WHILE);
    eventually("the VIP serves", || client.backend(cluster.service).is_ok());
}

/// The client sends nothing meanwhile, so only an announcement can have told it.
#[track_caller]
pub fn client_learns_of(cluster: &Cluster, node: usize) {
    let (mac, vip) = (cluster.nodes[node].host.mac(), cluster.service.ip());
    eventually("the client's cache points at the holder", || {
        cluster.client_host.neighbour(vip).as_ref() == Some(&mac)
    });
}

/// An idle watch that has been open long enough for the holder to tell its peers.
#[track_caller]
pub fn idle_watch(cluster: &Cluster, client: &Client) -> Watch {
    let mut watch = client.watch(cluster.service).expect("the VIP serves");
    assert_eq!(watch.wait_closed(Duration::from_secs(1)), None);
    watch
}

#[track_caller]
pub fn is_reset(watch: &mut Watch) {
    let end = watch.wait_closed(RESET_LIMIT);
    assert_eq!(end, Some(ErrorKind::ConnectionReset), "the watch's end");
}

/// tcpdump on `host`, once it is listening.
pub fn capture(host: &Host, filter: &str) -> Process {
    let options = [
        "-elnvt",
        "--immediate-mode",
        "-Z",
        "root",
        "-i",
        INTERFACE,
        filter,
    ];
    let tcpdump = host.spawn("tcpdump", &options);
    tcpdump.wait_for_output("listening on");
    tcpdump
}

/// The kernel's line about an address, with its flags and lifetimes.
pub fn describe(host: &Host, address: IpAddr) -> String {
    host.exec(
        "ip",
        &["-oneline", "address", "show", "to", &address.to_string()],
    )
}

/// The first word of `status`.
pub fn verdict(node: &Node) -> String {
    let text = node.cli(&["status"]).stdout;
    text.split(':').next().unwrap_or_default().to_owned()
}

#[track_caller]
pub fn all_become_healthy(cluster: &Cluster) {
    for node in &cluster.nodes {
        let what = format!("{} says Healthy", node.name());
        eventually(&what, || verdict(node) == "Healthy");
    }
}

/// Every request succeeds meanwhile, and no node takes or gives up the VIP.
#[track_caller]
pub fn stays_served(cluster: &Cluster, client: &Client, span: Duration) {
    let before = transitions(cluster);
    let traffic = Traffic::start(client.clone(), cluster.service);
    std::thread::sleep(span);
    traffic.stop().assert_none_failed();
    assert_eq!(transitions(cluster), before);
}

/// A host at 198.51.100.2, which reaches the lab through `router`.
pub fn host_behind(router: &Host, name: &str, number: u8) -> Host {
    let host = router.lab().unplugged_host(name, number);
    router.sysctl("ipv4/ip_forward", "1");
    router.ip(&format!(
        "link add {name} up type veth peer name {INTERFACE} netns {}
         address add 198.51.100.1/24 dev {name}",
        host.namespace_pid()
    ));
    host.ip(&format!(
        "link set {INTERFACE} up
         address add 198.51.100.2/24 dev {INTERFACE}
         route add 192.0.2.0/24 via 198.51.100.1"
    ));
    host
}
