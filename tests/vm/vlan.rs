//! The VIP on a VLAN, and beside one on the same cable.

use lab::{Cluster, Host, INTERFACE, VIP, Watch};

use super::support::*;
use super::wiring::{BOND, Bond, add_vlan, join_vlan, move_addresses};
use crate::direct::support::{direct, move_vip};
use crate::failover::support::*;

const ID: u16 = 100;

/// Moves every host to a VLAN, and returns its name on the masters.
fn tag(cluster: &Cluster, parent: &str) -> String {
    join_vlan(&cluster.client_host, ID);
    let tag = |host: &Host| {
        let name = add_vlan(host, parent, ID);
        move_addresses(host, &name);
        name
    };
    let mut names: Vec<String> = cluster.nodes.iter().map(|node| tag(&node.host)).collect();
    names.remove(0)
}

/// Open connections go on while the holder's IP stack drops them.
fn takes_the_shortcut(cluster: &Cluster) {
    let (holder, port) = (cluster.holder(), cluster.service.port());
    let mut watch = idle_watch(cluster, &cluster.client_not_stuck_to(holder));
    let host = &cluster.nodes[holder].host;
    host.nft(&format!(
        "table inet early {{ chain in {{ type filter hook prerouting priority raw; \
         tcp sport {} tcp dport {port} drop; }}; }}",
        watch.tcp().local_addr().unwrap().port()
    ));
    assert!(watch.echoes());
    host.nft("delete table inet early");
}

#[test]
#[ignore = "needs scripts/test-vm"]
fn the_vip_fails_over_on_a_vlan() {
    for builder in each_path_and_family() {
        let cluster = builder.build();
        let link = tag(&cluster, INTERFACE);
        let cluster = start_on(cluster, &link);
        if is_direct(&cluster) {
            takes_the_shortcut(&cluster);
        }
        fails_over(&cluster);
    }
}

#[test]
#[ignore = "needs scripts/test-vm"]
fn the_vip_fails_over_on_a_vlan_on_a_bond_that_has_lost_a_cable() {
    for builder in [Cluster::builder(3), direct(3)] {
        let cluster = builder.build();
        let bond = |node: &lab::Node| Bond::new(&node.host, "mode active-backup");
        let bonds: Vec<Bond> = cluster.nodes.iter().map(bond).collect();
        let link = tag(&cluster, BOND);
        let cluster = start_on(cluster, &link);
        let holder = cluster.holder();
        bonds.iter().for_each(|bond| bond.set_carrier(0, false));
        stays_sole_holder(&cluster, holder, A_WHILE);
        fails_over(&cluster);
    }
}

/// The kernel shows a VLAN's frames to the interface below it first, with the tag set aside.
#[test]
#[ignore = "needs scripts/test-vm"]
fn a_client_that_a_master_routes_from_a_vlan_on_the_vips_interface_is_served() {
    let cluster = direct(3).build();
    let (router, client) = (&cluster.nodes[0].host, cluster.lab.host("tagged", 60));
    router.sysctl("ipv4/ip_forward", "1");
    let link = add_vlan(router, INTERFACE, ID);
    router.ip(&format!("address add 198.51.100.1/24 dev {link}"));
    add_vlan(&client, INTERFACE, ID);
    client.ip(&format!(
        "address flush dev {INTERFACE}\nroute add {VIP} via 198.51.100.1 dev {link} onlink"
    ));
    let cluster = start_on(cluster, INTERFACE);

    let open = |number: u8| {
        let source = [198, 51, 100, number].into();
        client.ip(&format!("address add {source}/24 dev {link}"));
        idle_watch(&cluster, &client.client().with_source(source))
    };
    let mut watches: Vec<Watch> = (2..5).map(open).collect();
    for _ in 0..3 {
        for watch in &mut watches {
            let outcome = watch.echo("ping");
            assert!(outcome.is_ok(), "to {}: {outcome:?}", watch.backend);
        }
        move_vip(&cluster);
    }
}

#[test]
#[ignore = "needs scripts/test-vm"]
fn a_cluster_with_the_same_addresses_on_a_vlan_of_the_same_cables_is_no_rival() {
    let cluster = direct(2).build();
    let twin = |number: u8| {
        let host = cluster.lab.host(&format!("twin{number}"), 20 + number);
        let link = add_vlan(&host, INTERFACE, ID);
        host.ip(&format!(
            "address flush scope global\naddress add 192.0.2.1{number}/24 dev {link}"
        ));
        host.sysctl("ipv4/conf/all/arp_ignore", "1");
        lab::Node::new(host, cluster.nodes[0].config(), true)
    };
    let twins = [1, 2].map(twin);
    // One master has an interface in that VLAN, and the other does not.
    add_vlan(&cluster.nodes[0].host, INTERFACE, ID);
    cluster.nodes[0]
        .host
        .sysctl("ipv4/conf/all/arp_ignore", "1");
    twins.iter().for_each(lab::Node::start);
    twins
        .iter()
        .for_each(crate::direct::support::wait_until_direct);

    let cluster = start_on(cluster, INTERFACE);
    stays_served(&cluster, &cluster.client(), A_WHILE);
    let holder = move_vip(&cluster);
    cluster.nodes[holder].host.cut();
    cluster.successor(holder);
    serves(&cluster);
    let holds = |twin: &&lab::Node| twin.host.has_address(VIP);
    assert_eq!(twins.iter().filter(holds).count(), 1);
}
