//! A holder that has lost the way to clients in other networks.

use std::time::Duration;

use kubeha_lb::model::{AlarmKind, Gateway, PathCause};
use lab::{Cluster, ClusterBuilder, Host, eventually};

use super::support::*;
use crate::direct::support as direct;

/// cp1 holds, and every node's default route is through the returned host.
fn behind_a_router(
    builder: ClusterBuilder,
    prepare: impl FnOnce(&Host),
    expected: Gateway,
) -> (Cluster, Host) {
    let cluster = builder.priorities(&[200, 150, 100]).build();
    let router = cluster.lab.host("router", 1);
    prepare(&router);
    let gateway = router.address_like(cluster.service.ip());
    for node in &cluster.nodes {
        node.host.ip(&format!("route add default via {gateway}"));
    }
    start_with_holder(&cluster, 0);
    for node in &cluster.nodes {
        eventually("the gateway answers", || {
            vip_status(node).reachability.gateway == expected
        });
    }
    (cluster, router)
}

#[test]
fn the_vip_leaves_a_lost_route_and_stays_when_every_node_loses_the_gateway() {
    let (cluster, router) = behind_a_router(Cluster::builder(3), |_| {}, Gateway::AnswersPing);
    cluster.nodes[0].host.ip("route delete default");
    becomes_sole_holder(&cluster, 1);
    let message = wait_for_alarm(&cluster.nodes[0], AlarmKind::NodeImpaired);
    assert!(message.contains("default route"), "{message}");

    let before = transitions(&cluster);
    router.cut();
    stays_sole_holder(&cluster, 1, Duration::from_secs(5));
    for node in &cluster.nodes {
        assert!(wait_for_alarm(node, AlarmKind::NodeImpaired).contains("gateway"));
    }
    router.restore();
    cluster.nodes[0].host.ip("route add default via 192.0.2.1");
    all_become_healthy(&cluster);
    assert_eq!(transitions(&cluster), before);
}

fn loses_a_gateway_that_ignores_pings(builder: ClusterBuilder) {
    let ignore_pings = |router: &Host| {
        router.drop_incoming("icmp type echo-request");
        router.drop_incoming("icmpv6 type echo-request");
    };
    let (cluster, router) = behind_a_router(builder, ignore_pings, Gateway::AnswersArp);
    cluster.lab.nft(&format!(
        "table bridge apart {{
            chain forward {{ type filter hook forward priority filter; iifname {} oifname {} drop; }}
        }}",
        cluster.nodes[0].host.port(),
        router.port()
    ));
    becomes_sole_holder(&cluster, 1);
    assert_eq!(transitions(&cluster), [2, 1]);
}

#[test]
fn a_gateway_that_ignores_pings_is_missed_too_even_without_a_peer_channel() {
    loses_a_gateway_that_ignores_pings(Cluster::builder(2).yaml("secret: null"));
}

#[test]
fn a_gateway_that_ignores_pings_is_missed_on_ipv6() {
    loses_a_gateway_that_ignores_pings(Cluster::builder(2).ipv6());
}

#[test]
fn on_the_direct_path_no_client_is_steered_to_a_node_without_a_gateway() {
    let builder = Cluster::builder(3).yaml("{forwarding: direct, sticky: {enabled: false}}");
    let (cluster, router) = behind_a_router(builder, |_| {}, Gateway::AnswersPing);
    router.ip("address add 198.51.100.1/32 dev lo");
    let far_away = router.client().with_source([198, 51, 100, 1].into());
    direct::settle(&cluster);

    cluster.nodes[2].host.ip("route replace default dev eth0");
    let reason = direct::wait_until_relaying(&cluster.nodes[0], PathCause::Blocked);
    assert!(reason.contains("cp3 lacks a working gateway"), "{reason}");
    stays_served(&cluster, &far_away, Duration::from_secs(1));

    cluster.nodes[2]
        .host
        .ip("route replace default via 192.0.2.1");
    direct::wait_until_direct(&cluster.nodes[0]);
}
