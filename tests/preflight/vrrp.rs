use lab::{Cluster, Host, Process, VIP};

use super::support::*;

/// Real keepalived as the holder of `vip`, with multicast advertisements.
fn keepalived(host: &Host, vip: &str, settings: &str) -> Process {
    let config = format!(
        "vrrp_instance test {{\n interface eth0\n priority 255\n state MASTER\n {settings}\n \
         virtual_ipaddress {{\n {vip}\n }}\n}}"
    );
    let process = lab::keepalived(host, &config);
    lab::eventually("keepalived has its VIP", || {
        host.has_address(vip.parse().unwrap())
    });
    process
}

const LIKE_OURS: &str = "virtual_router_id 51\n version 3\n advert_int 0.1";

#[test]
fn a_stranger_has_the_vip() {
    for cluster in [hosts(1), Cluster::builder(1).ipv6().build()] {
        let stranger = &cluster.client_host;
        stranger.add_address(cluster.service.ip());
        Preflight::on(&cluster)
            .run()
            .only("error[vip-in-use]", &[&stranger.mac()]);
    }
}

#[test]
fn the_vip_was_left_behind_on_nodes() {
    let cluster = hosts(2);
    cluster.nodes[0].host.add_address(VIP);
    Preflight::on(&cluster)
        .run()
        .only("warning[vip-in-use]", &["is not running"]);

    let cluster = hosts(3);
    cluster.nodes[1].host.add_address(VIP);
    cluster.nodes[2].host.add_address(VIP);
    Preflight::on(&cluster)
        .run()
        .has("error[vip-in-use]", &["cp2 and cp3 at once"]);
}

#[test]
fn another_router_has_our_router_id() {
    let cluster = hosts(1);
    let router = keepalived(&cluster.client_host, "192.0.2.200", LIKE_OURS);
    Preflight::on(&cluster)
        .run()
        .only("error[router-id]", &["192.0.2.50", "id 51", "192.0.2.200"]);
    cluster.nodes[0].configure("vrrp: {routerId: 52}");
    Preflight::on(&cluster).run().none();
    router.stop();

    let _router = keepalived(&cluster.client_host, "192.0.2.100", LIKE_OURS);
    Preflight::on(&cluster)
        .run()
        .has("error[router-id]", &["192.0.2.50", "not in `nodes`"]);
}

#[test]
fn keepalived_on_a_peer_is_normal_only_with_our_settings() {
    let cluster = hosts(2);
    let settings = "virtual_router_id 51\n advert_int 1\n authentication {\n auth_type PASS\n auth_pass d0cker\n }";
    let _holder = keepalived(&cluster.nodes[1].host, "192.0.2.100", settings);
    for (change, mismatch) in [
        ("{routerId: 9}", "`vrrp.routerId`"),
        ("{routerId: 51}", "`vrrp.version`"),
        ("{version: 2, advertInterval: 2s}", "`vrrp.password`"),
        ("{password: d0cker}", "`vrrp.advertInterval`"),
    ] {
        cluster.nodes[0].configure(&format!("vrrp: {change}"));
        Preflight::on(&cluster)
            .run()
            .only("error[vrrp-mismatch]", &["peer cp2", mismatch]);
    }
    cluster.nodes[0].configure("vrrp: {advertInterval: 1s}");
    Preflight::on(&cluster).run().none();

    cluster.nodes[0].configure("{nodes: null, backends: [{address: 192.0.2.11}]}");
    Preflight::on(&cluster).run().none();
}

#[test]
fn a_holder_that_cannot_be_heard() {
    let cluster = hosts(2);
    let _holder = keepalived(&cluster.nodes[1].host, "192.0.2.100", LIKE_OURS);
    cluster.nodes[0].host.drop_incoming("meta l4proto 112");
    Preflight::on(&cluster)
        .run()
        .only("error[vrrp-blocked]", &["peer cp2", "protocol 112"]);
}

#[test]
fn a_firewall_is_found_before_any_node_has_started() {
    for cluster in [hosts(3), Cluster::builder(3).ipv6().build()] {
        cluster.nodes[2].host.drop_incoming("meta l4proto 112");
        Preflight::on(&cluster)
            .run()
            .only("warning[vrrp-blocked]", &["peer cp3 is up", "protocol 112"]);
    }
    let cluster = hosts(2);
    let rules = "table inet f { chain out { type filter hook output priority 0; meta l4proto 112 drop; }; }";
    cluster.nodes[0].host.nft(rules);
    Preflight::on(&cluster)
        .run()
        .only("error[vrrp-blocked]", &["this host's firewall"]);
}
