//! Interfaces, and the VIP as an address that expires.

use std::net::{IpAddr, UdpSocket};
use std::time::Duration;

use kubeha_lb::config::Vip;
use kubeha_lb::election::timing::LEASE;
use kubeha_lb::net;
use lab::{Host, Lab, VIP, VIP6, eventually, holds_for};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

use super::inside::{hold, ip, link, netlink};

const HOUR: Duration = Duration::from_secs(3600);

fn source_toward(host: &Host, destination: IpAddr) -> IpAddr {
    let any = ip(if destination.is_ipv4() {
        "0.0.0.0"
    } else {
        "::"
    });
    let socket = host.run(|| UdpSocket::bind((any, 0))).unwrap();
    socket.connect((destination, 9)).unwrap();
    socket.local_addr().unwrap().ip()
}

#[test]
fn a_link_is_found_by_name_address_and_subnet() {
    let host = Lab::new().host("a", 11);
    let (netlink, eth0) = (netlink(&host), link(&host));
    assert_eq!((eth0.mac, eth0.up), (Some([2, 0, 0, 0, 1, 11]), true));
    assert_eq!(netlink.link_named("lo").unwrap().mac, None);
    for vip in [VIP, VIP6] {
        let own = host.address_like(vip);
        assert_eq!(netlink.link_carrying(own).unwrap().as_ref(), Some(&eth0));
        assert_eq!(netlink.link_carrying(vip).unwrap(), None);
        assert_eq!(
            netlink.link_in_subnet_of(&[vip]).unwrap(),
            Some(eth0.clone())
        );
    }
    assert_eq!(
        netlink.link_in_subnet_of(&[ip("198.18.0.1")]).unwrap(),
        None
    );
    for name in ["eth9", "", "a-name-that-is-far-too-long", "eth0\0x"] {
        let message = netlink.link_named(name).unwrap_err().to_string();
        assert!(message.contains("`interface` to one of eth0"), "{message}");
    }
    host.set_carrier(false);
    eventually("the link is down", || !link(&host).up);
}

#[test]
fn thousands_of_addresses_are_all_listed() {
    let host = Lab::new().host("a", 11);
    let add = |n: u32| format!("address add 198.18.{}.{}/32 dev lo\n", n / 250, n % 250);
    host.ip(&(0..2000).map(add).collect::<String>());
    let all = host.run(net::local_addresses).unwrap();
    let added = all.iter().filter(|ip| ip.to_string().starts_with("198.18"));
    assert_eq!(added.count(), 2000);
    assert_eq!(netlink(&host).addresses_on(&link(&host)).unwrap().len(), 3);
}

#[test]
fn a_lease_lasts_while_it_is_renewed_and_then_expires() {
    let host = Lab::new().host("a", 11);
    let (netlink, link) = (netlink(&host), link(&host));
    let lease = |lifetime| {
        for vip in [VIP, VIP6] {
            netlink.lease(&link, vip.into(), lifetime).unwrap();
        }
    };
    lease(Duration::from_secs(1));
    lease(HOUR);
    holds_for(Duration::from_secs(3), "the renewal counts", || {
        host.has_address(VIP) && host.has_address(VIP6)
    });
    lease(Duration::from_secs(1));
    eventually("both expire", || {
        !host.has_address(VIP) && !host.has_address(VIP6)
    });
    assert!(!host.ip("route show table all").contains("100 "));
}

#[test]
fn a_vip_is_never_the_source_whatever_its_prefix() {
    let host = Lab::new().host("a", 11);
    let (netlink, link) = (netlink(&host), link(&host));
    let routes = || host.ip("route show table all");
    let before = routes();
    for (vip, neighbour) in [
        ("192.0.2.100", "192.0.2.101"),
        ("192.0.2.100/24", "192.0.2.101"),
        ("192.0.2.100/28", "192.0.2.101"),
        ("198.51.100.100/24", "198.51.100.101"),
        ("2001:db8::100/64", "2001:db8::101"),
        ("2001:db8:1::100/64", "2001:db8:1::101"),
    ] {
        let vip: Vip = vip.parse().unwrap();
        for _ in 0..2 {
            netlink.lease(&link, vip, HOUR).unwrap();
        }
        let source = source_toward(&host, ip(neighbour));
        assert_eq!(source, host.address_like(vip.ip), "{vip}");
        assert!(netlink.release(&link, vip).unwrap());
        assert!(!netlink.release(&link, vip).unwrap());
    }
    eventually("no route is left", || {
        routes().lines().all(|route| before.contains(route))
    });
}

#[test]
fn an_ipv6_vip_is_usable_while_another_host_has_it() {
    let lab = Lab::new();
    let (old, new) = (lab.host("old", 11), lab.host("new", 12));
    hold(&old, VIP6);
    hold(&new, VIP6);
    holds_for(Duration::from_millis(1500), "no duplicate check", || {
        let shown = new.ip(&format!("address show to {VIP6}"));
        shown.contains("nodad") && !shown.contains("tentative") && !shown.contains("dadfailed")
    });
}

#[test]
fn a_leftover_goes_and_takes_nothing_along() {
    let host = Lab::new().host("a", 11);
    host.sysctl("ipv4/conf/all/promote_secondaries", "0");
    host.sysctl("ipv4/conf/eth0/promote_secondaries", "0");
    host.ip("address del 192.0.2.11/24 dev eth0
         address add 192.0.2.100/24 dev eth0
         address add 192.0.2.11/24 dev eth0
         address add 192.0.2.100/32 dev eth0 label eth0:vip
         address add 192.0.2.100/32 dev lo valid_lft 3 preferred_lft 3
         address add 2001:db8::100/64 dev eth0 nodad");
    for vip in [VIP, VIP6] {
        // It reads /proc/sys/net, which shows the calling thread's network.
        let (netlink, link) = (netlink(&host), link(&host));
        assert!(host.run(|| netlink.release(&link, vip.into())).unwrap());
        assert!(!host.has_address(vip));
        let own = host.address_like(vip);
        assert_eq!(source_toward(&host, vip), own);
    }
    let setting = "/proc/sys/net/ipv4/conf/eth0/promote_secondaries";
    assert_eq!(host.exec("cat", &[setting]).trim(), "0");
}

#[test]
fn only_a_lease_goes_from_another_interface() {
    let host = Lab::new().host("a", 11);
    let (netlink, link) = (netlink(&host), link(&host));
    host.ip("link add other0 up type bridge
         address add 192.0.2.100/25 dev other0 valid_lft 600 preferred_lft 600
         address add 192.0.2.100/32 dev lo
         address add 2001:db8::100/128 dev lo");
    let copies = || host.ip("address show to 192.0.2.100\naddress show to 2001:db8::100");
    let other = netlink.link_named("other0").unwrap();
    for vip in [VIP, VIP6] {
        assert!(!netlink.release(&link, vip.into()).unwrap());
        netlink.lease(&other, vip.into(), LEASE).unwrap();
        netlink.release(&link, vip.into()).unwrap();
    }
    let left = copies();
    assert_eq!(left.matches("inet").count(), 3, "{left}");
    assert!(left.contains("192.0.2.100/25"), "{left}");
    let vips = [ip("192.0.2.101"), VIP];
    assert_eq!(netlink.link_in_subnet_of(&vips).unwrap(), Some(link));
}

#[test]
fn without_capabilities_reading_works_and_the_rest_names_the_fix() {
    let host = Lab::new().host("a", 11);
    let link = link(&host);
    host.run(|| {
        net::require_capabilities().unwrap();
        let mut sets = capabilities(None).unwrap();
        sets.effective = CapabilitySet::NET_RAW;
        set_capabilities(None, sets).unwrap();

        assert!(net::local_addresses().unwrap().contains(&host.address()));
        let missing = net::require_capabilities().unwrap_err().to_string();
        assert!(missing.contains("lacks CAP_NET_ADMIN,"), "{missing}");
        let refused = net::Netlink::open().unwrap().lease(&link, VIP.into(), HOUR);
        assert!(refused.unwrap_err().to_string().contains("NET_ADMIN"));
    });
}

#[test]
fn ipv6_being_off_is_named() {
    let host = Lab::new().host("a", 11);
    host.sysctl("ipv6/conf/eth0/disable_ipv6", "1");
    let refused = netlink(&host).lease(&link(&host), VIP6.into(), HOUR);
    assert!(refused.unwrap_err().to_string().contains("disable_ipv6"));
}
