//! VRRP sockets, among themselves and with keepalived.

use std::net::IpAddr;
use std::time::Duration;

use kubeha_lb::net::{Advert, Auth, Malformed, VrrpSocket};
use lab::{Host, Lab, VIP, VIP6, eventually, wait_for};

use super::inside::{Inside, MOMENT, ip};

fn socket(host: &Host, family: IpAddr) -> Inside<VrrpSocket> {
    let source = host.address_like(family);
    Inside::open(host, |link| VrrpSocket::open(link, source).unwrap())
}

fn advert(vip: IpAddr, priority: u8) -> Advert {
    Advert {
        version: 3,
        router_id: 51,
        priority,
        interval: Duration::from_millis(100),
        addresses: vec![vip],
        auth: Auth::None,
    }
}

#[test]
fn unicast_and_multicast_reach_every_listener_but_the_sender() {
    let lab = Lab::new();
    let (a, b) = (lab.host("a", 11), lab.host("b", 12));
    for vip in [VIP, VIP6] {
        let (sender, listeners) = (socket(&a, vip), [socket(&b, vip), socket(&b, vip)]);
        let (from, to) = (a.address_like(vip), b.address_like(vip));
        let heard = |priority| {
            for listener in &listeners {
                let received = listener.wait(VrrpSocket::recv);
                assert_eq!(received, (from, Ok(advert(vip, priority))));
            }
        };
        sender.with(|s| s.send(&advert(vip, 1), to)).unwrap();
        heard(1);
        sender.with(|s| s.send_multicast(&advert(vip, 2))).unwrap();
        heard(2);
        sender.with(|s| s.send(&advert(vip, 3), from)).unwrap();
        assert_eq!(sender.within(MOMENT, VrrpSocket::recv), None);
    }
}

#[test]
fn try_recv_finds_a_packet_that_the_runtime_has_not_seen() {
    let lab = Lab::new();
    let (a, b) = (lab.host("a", 11), lab.host("b", 12));
    let (sender, listener) = (socket(&a, VIP), socket(&b, VIP));
    assert_eq!(listener.within(MOMENT, VrrpSocket::recv), None);
    sender.with(|s| s.send_multicast(&advert(VIP, 1))).unwrap();
    let received = wait_for("the advert", || listener.with(VrrpSocket::try_recv));
    assert_eq!(received, (a.address(), Ok(advert(VIP, 1))));
    assert_eq!(listener.with(VrrpSocket::try_recv), None);
}

#[test]
fn only_multicast_must_arrive_unrouted() {
    let lab = Lab::new();
    let (a, b) = (lab.host("a", 11), lab.host("b", 12));
    a.nft(
        "table inet hop { chain out { type filter hook postrouting priority 0;
             ip protocol 112 ip ttl set 254; ip6 nexthdr 112 ip6 hoplimit set 254; }; }",
    );
    for vip in [VIP, VIP6] {
        let (sender, listener) = (socket(&a, vip), socket(&b, vip));
        let (advert, to) = (advert(vip, 1), b.address_like(vip));
        sender.with(|s| s.send_multicast(&advert)).unwrap();
        assert_eq!(listener.wait(VrrpSocket::recv).1, Err(Malformed::Ttl));
        sender.with(|s| s.send(&advert, to)).unwrap();
        assert_eq!(listener.wait(VrrpSocket::recv).1, Ok(advert));
    }
}

#[test]
fn dead_peers_do_not_hold_up_a_living_one() {
    let lab = Lab::new();
    let (a, b) = (lab.host("a", 11), lab.host("b", 12));
    for (vip, prefix) in [(VIP, "192.0.2."), (VIP6, "2001:db8::")] {
        let (sender, listener) = (socket(&a, vip), socket(&b, vip));
        // Together their queues hold several send buffers.
        let dead: Vec<_> = (21..29).map(|n| ip(&format!("{prefix}{n}"))).collect();
        for round in 1..=20 {
            let advert = advert(vip, round);
            sender.with(|socket| {
                for peer in dead.repeat(20).into_iter().chain([b.address_like(vip)]) {
                    socket.send(&advert, peer).unwrap();
                }
            });
            assert_eq!(listener.wait(VrrpSocket::recv).1, Ok(advert));
        }
    }
}

#[test]
fn on_another_interface_only_unicast_to_this_node_is_heard() {
    let lab = Lab::new();
    let (a, b) = (lab.host("a", 11), lab.host("b", 12));
    b.ip("link add vips up type veth peer name far\nlink set far up");
    let vips = super::inside::netlink(&b).link_named("vips").unwrap();
    for vip in [VIP, VIP6] {
        let (sender, own) = (socket(&a, vip), b.address_like(vip));
        let on_eth0 = socket(&b, vip);
        let listener = Inside::open(&b, |_| VrrpSocket::open(&vips, own).unwrap());
        sender.with(|s| s.send_multicast(&advert(vip, 1))).unwrap();
        assert_eq!(on_eth0.wait(VrrpSocket::recv).1, Ok(advert(vip, 1)));
        sender.with(|s| s.send(&advert(vip, 2), own)).unwrap();
        assert_eq!(listener.wait(VrrpSocket::recv).1, Ok(advert(vip, 2)));
    }
}

#[test]
fn a_firewall_on_the_way_out_is_named() {
    let a = Lab::new().host("a", 11);
    a.nft(
        "table inet f { chain out { type filter hook output priority 0; ip protocol 112 drop; }; }",
    );
    let sent = socket(&a, VIP).with(|s| s.send_multicast(&advert(VIP, 1)));
    let message = sent.unwrap_err().to_string();
    assert!(message.contains("protocol 112"), "{message}");
}

/// keepalived's advert must decode to ours, and ours must make it give up the VIP.
fn talks_with_keepalived(version: u8, vip: IpAddr, multicast: bool) {
    let lab = Lab::new();
    let (us, them) = (lab.host("us", 11), lab.host("them", 12));
    let (own, theirs) = (us.address_like(vip), them.address_like(vip));
    let mut advert = advert(vip, 250);
    let mut settings = String::new();
    if version == 2 {
        (advert.version, advert.interval) = (2, Duration::from_secs(1));
        advert.auth = Auth::password("longer than 8");
        settings += "authentication {\nauth_type PASS\nauth_pass \"longer than 8\"\n}\n";
    }
    if !multicast {
        settings += &format!("unicast_src_ip {theirs}\nunicast_peer {{\n{own}\n}}\n");
    }
    let (socket, seconds) = (socket(&us, vip), advert.interval.as_secs_f32());
    let _keepalived = lab::keepalived(
        &them,
        &format!(
            "vrrp_instance api {{\ninterface eth0\nversion {version}\nvirtual_router_id 51
             priority 250\nadvert_int {seconds}\n{settings}virtual_ipaddress {{\n{vip}\n}}\n}}"
        ),
    );
    let (sender, heard) = socket.wait(VrrpSocket::recv);
    let is_link_local = multicast && vip.is_ipv6();
    assert_eq!(
        sender,
        if is_link_local {
            ip("fe80::12")
        } else {
            theirs
        }
    );
    assert_eq!(heard.as_ref(), Ok(&advert));

    eventually("keepalived has the VIP", || them.has_address(vip));
    advert.priority = 254;
    eventually("keepalived yields", || {
        let sent = socket.with(|socket| match multicast {
            true => socket.send_multicast(&advert),
            false => socket.send(&advert, theirs),
        });
        sent.unwrap();
        !them.has_address(vip)
    });
}

#[test]
fn keepalived_understands_version_2() {
    talks_with_keepalived(2, VIP, false);
    talks_with_keepalived(2, VIP, true);
}

#[test]
fn keepalived_understands_version_3() {
    for vip in [VIP, VIP6] {
        talks_with_keepalived(3, vip, false);
        talks_with_keepalived(3, vip, true);
    }
}
