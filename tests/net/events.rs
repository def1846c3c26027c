//! What the kernel tells about the VIP's interface.

use kubeha_lb::net::{Event, Events};
use lab::{Host, Lab, VIP, VIP6};

use super::inside::{Inside, MOMENT, hold};

fn events(host: &Host) -> Inside<Events> {
    let own = host.address();
    let events = Inside::open(host, move |link| Events::open(link, own).unwrap());
    drain(&events);
    events
}

fn drain(events: &Inside<Events>) {
    while events.within(MOMENT, Events::recv).is_some() {}
}

#[track_caller]
fn expect(events: &Inside<Events>, wanted: Event) {
    while events.wait(Events::recv) != wanted {}
}

#[test]
fn a_deleted_address_is_told_and_renewals_and_pods_are_not() {
    let host = Lab::new().host("a", 11);
    let events = events(&host);
    for vip in [VIP, VIP6] {
        hold(&host, vip);
        hold(&host, vip);
        host.ip("link add eth01 up type veth peer name eth
             address add 198.51.100.1/24 dev eth01
             link delete eth01");
        host.ip(&format!(
            "address del {vip}/{} dev eth0",
            if vip.is_ipv4() { 32 } else { 128 }
        ));
        assert_eq!(events.wait(Events::recv), Event::AddressRemoved(vip));
    }
}

#[test]
fn the_link_is_followed_down_away_and_back() {
    let host = Lab::new().host("a", 11);
    let events = events(&host);
    for change in [Host::link_down, Host::delete_link, Host::create_link] {
        change(&host);
        expect(&events, Event::LinkChanged);
        drain(&events);
    }
    host.ip("address del 192.0.2.11/24 dev eth0");
    expect(&events, Event::AddressRemoved(host.address()));
}

#[test]
fn lost_events_are_told() {
    let host = Lab::new().host("a", 11);
    let events = events(&host);
    let churn = "address add 198.51.100.1/32 dev eth0\naddress del 198.51.100.1/32 dev eth0\n";
    let room: usize = (std::fs::read_to_string("/proc/sys/net/core/rmem_default").unwrap())
        .trim()
        .parse()
        .unwrap();
    host.ip(&churn.repeat(room / 256));
    expect(&events, Event::Overrun);
}
