//! Announcing a VIP, and finding its other holders.

use std::net::{IpAddr, UdpSocket};

use kubeha_lb::net::{NeighbourSocket, Sighting};
use lab::{Host, Lab, VIP, VIP6, eventually, holds_for};

use super::inside::{Inside, MOMENT, hold, link};

fn socket(host: &Host, vip: IpAddr, nodes: &[IpAddr]) -> Inside<NeighbourSocket> {
    Inside::open(host, |link| {
        NeighbourSocket::open(link, &[vip], nodes).unwrap()
    })
}

fn send_datagram(host: &Host, from: IpAddr, to: IpAddr) {
    host.run(|| UdpSocket::bind((from, 0))?.send_to(b"x", (to, 9)))
        .unwrap();
}

fn learn(client: &Host, vip: IpAddr, holder: &Host) {
    send_datagram(client, client.address_like(vip), vip);
    eventually("the client knows the holder", || {
        client.neighbour(vip) == Some(holder.mac())
    });
}

#[test]
fn an_announcement_moves_clients_and_is_sighted() {
    let lab = Lab::new();
    let (old, new, client) = (lab.host("old", 11), lab.host("new", 12), lab.host("c", 50));
    for vip in [VIP, VIP6] {
        hold(&old, vip);
        learn(&client, vip, &old);
        let (announcer, watcher) = (socket(&new, vip, &[]), socket(&old, vip, &[]));
        hold(&new, vip);
        announcer.with(NeighbourSocket::announce).unwrap();
        eventually("the client follows", || {
            client.neighbour(vip) == Some(new.mac())
        });
        let expected = Sighting {
            introduces: None,
            vip,
            mac: link(&new).mac.unwrap(),
            is_announcement: true,
            node: None,
        };
        assert_eq!(watcher.wait(NeighbourSocket::recv), expected);
    }
}

#[test]
fn a_holder_finds_and_names_its_rival_and_changes_no_cache() {
    for (vip, node_family) in [(VIP, VIP), (VIP6, VIP6), (VIP, VIP6), (VIP6, VIP)] {
        let lab = Lab::new();
        let (us, rival, client) = (lab.host("us", 11), lab.host("r", 12), lab.host("c", 50));
        hold(&us, vip);
        hold(&rival, vip);
        // An entry that any stray claim would overwrite.
        let elsewhere = "02:00:00:00:00:99";
        client.ip(&format!(
            "neigh add {vip} lladdr {elsewhere} dev eth0 nud stale"
        ));
        client.sysctl("ipv4/neigh/eth0/locktime", "0");
        rival.drop_incoming("meta l4proto { tcp, udp, 112 }");

        let nodes = [&client, &rival].map(|host| host.address_like(node_family));
        let socket = socket(&us, vip, &nodes);
        let expected = Sighting {
            introduces: None,
            vip,
            mac: link(&rival).mac.unwrap(),
            is_announcement: false,
            node: Some(nodes[1]),
        };
        socket.with(NeighbourSocket::probe).unwrap();
        assert_eq!(socket.wait(NeighbourSocket::recv), expected);
        holds_for(MOMENT, "the client's cache is untouched", || {
            client.neighbour(vip).as_deref() == Some(elsewhere)
        });
    }
}

#[test]
fn a_node_that_was_away_is_named_by_the_second_probe() {
    let lab = Lab::new();
    let (us, rival) = (lab.host("us", 11), lab.host("rival", 12));
    let socket = socket(&us, VIP, &[rival.address()]);
    rival.cut();
    socket.with(NeighbourSocket::probe).unwrap();
    hold(&rival, VIP);
    rival.restore();
    for expected in [None, Some(rival.address())] {
        socket.with(NeighbourSocket::probe).unwrap();
        assert_eq!(socket.wait(NeighbourSocket::recv).node, expected);
    }
}

#[test]
fn a_stale_holders_own_questions_are_sighted_and_other_traffic_is_not() {
    let lab = Lab::new();
    let (us, stale, client) = (lab.host("us", 11), lab.host("s", 12), lab.host("c", 50));
    for vip in [VIP, VIP6] {
        let (socket, own) = (socket(&us, vip, &[]), us.address_like(vip));
        send_datagram(&client, client.address_like(vip), own);
        send_datagram(&client, client.address_like(vip), vip);
        assert_eq!(socket.within(MOMENT, NeighbourSocket::recv), None);

        hold(&stale, vip);
        send_datagram(&stale, vip, own);
        let sighting = socket.wait(NeighbourSocket::recv);
        assert_eq!(Some(sighting.mac), link(&stale).mac);
        assert!(!sighting.is_announcement);
    }
}

#[test]
fn our_second_interface_on_the_link_is_no_rival() {
    let lab = Lab::new();
    let (us, donor) = (lab.host("us", 11), lab.host("donor", 12));
    let pid = us.namespace_pid();
    donor.ip(&format!(
        "link set eth0 down\nlink set eth0 name eth1\nlink set eth1 netns {pid}"
    ));
    us.ip("link set eth1 up");
    hold(&us, VIP);
    let socket = socket(&us, VIP, &[]);
    for _ in 0..3 {
        socket.with(NeighbourSocket::probe).unwrap();
        socket.with(NeighbourSocket::announce).unwrap();
        assert_eq!(socket.within(MOMENT, NeighbourSocket::recv), None);
    }
}

#[test]
fn the_socket_works_again_after_its_link_was_down() {
    let lab = Lab::new();
    let (us, other) = (lab.host("us", 11), lab.host("other", 12));
    let (ours, theirs) = (socket(&us, VIP, &[]), socket(&other, VIP, &[]));
    us.link_down();
    let message = ours.with(NeighbourSocket::announce).unwrap_err();
    assert!(message.to_string().contains("bring the interface up"));
    us.link_up();
    us.link_down();
    us.link_up();
    eventually("the link is up", || link(&us).up);
    ours.with(NeighbourSocket::announce).unwrap();
    eventually("we hear the other host", || {
        theirs.with(NeighbourSocket::announce).unwrap();
        ours.within(MOMENT, NeighbourSocket::recv).is_some()
    });
}
