//! Routers that answer ARP for a VIP that they don't have.

use lab::{Cluster, Host, VIP};

use super::support::*;

/// Linux with `proxy_arp`, which routes the VIP to a second link. Returns the host at its far end.
fn route_the_vip_away(cluster: &Cluster) -> Host {
    let (router, far) = (&cluster.client_host, cluster.lab.unplugged_host("far", 60));
    router.ip(&format!(
        "link add uplink type veth peer name uplink netns {}
         address add 198.51.100.1/24 dev uplink
         link set uplink up
         route add {VIP}/32 dev uplink",
        far.namespace_pid()
    ));
    far.ip("address add 198.51.100.2/24 dev uplink\nlink set uplink up\nroute add default via 198.51.100.1");
    router.sysctl("ipv4/ip_forward", "1");
    router.sysctl("ipv4/conf/eth0/proxy_arp", "1");
    // Its default is a random delay of most of the time that preflight listens.
    router.sysctl("ipv4/neigh/eth0/proxy_delay", "0");
    far
}

#[test]
fn a_free_vip_is_no_error_and_one_in_use_behind_the_router_is() {
    let cluster = hosts(1);
    let far = route_the_vip_away(&cluster);
    let router = cluster.client_host.mac();
    Preflight::on(&cluster)
        .run()
        .only("warning[proxy-arp]", &[&router]);

    far.ip(&format!("address add {VIP}/32 dev uplink"));
    Preflight::on(&cluster)
        .run()
        .only("error[vip-in-use]", &["through", &router]);
}

#[test]
fn a_stranger_beside_the_router_is_an_error_even_behind_its_own_firewall() {
    let cluster = hosts(1);
    let _far = route_the_vip_away(&cluster);
    let stranger = cluster.lab.host("stranger", 61);
    stranger.add_address(VIP);
    stranger.drop_incoming("meta nfproto ipv4");
    Preflight::on(&cluster)
        .run()
        .has("error[vip-in-use]", &[&stranger.mac()]);
}

/// Unlike Linux's proxy, some routers also answer probes. A local route does that for a whole subnet.
#[test]
fn a_router_that_answers_for_every_address_is_not_taken_for_a_stranger_or_a_peer() {
    let cluster = hosts(2);
    let router = &cluster.client_host;
    router.ip("route add local 192.0.2.0/24 dev lo");
    router.drop_incoming("meta nfproto ipv4");
    let findings = Preflight::on(&cluster).run();
    findings.has("warning[proxy-arp]", &[&router.mac()]);
    assert!(
        findings.0.iter().all(|it| it["severity"] == "warning"),
        "{findings:#?}"
    );
}
