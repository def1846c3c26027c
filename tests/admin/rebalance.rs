//! `rebalance` and `step-down --to`, from a node that does not hold the VIP.

use kubeha_lb::admin::overview::Overview;
use lab::{Cluster, eventually};

use super::forwarding::start_direct;
use super::{assert_has, backend};

#[test]
fn clients_that_piled_onto_a_survivor_spread_out_again() {
    pile_up_and_rebalance(&Cluster::start(2));
}

#[test]
fn direct_clients_spread_out_too() {
    let cluster = start_direct(2, "{}");
    pile_up_and_rebalance(&cluster);
}

fn pile_up_and_rebalance(cluster: &Cluster) {
    let (holder, backup) = (
        &cluster.nodes[cluster.holder()],
        &cluster.nodes[1 - cluster.holder()],
    );
    let returning = cluster.nodes[1].apiserver();
    returning.kill();
    eventually("cp2 is down", || !backend(holder, "cp2").is_usable());
    let watch = |address| {
        cluster
            .client()
            .with_source(address)
            .watch(cluster.service)
            .unwrap()
    };
    let addresses = cluster.client_host.add_client_addresses(20);
    let mut watches: Vec<_> = addresses.iter().copied().map(watch).collect();
    returning.restart();
    cluster.settle();
    for node in &cluster.nodes {
        eventually("each node knows of every connection", || {
            Overview::of(&node.status(), 0).backends[0].connections == 20
        });
    }

    assert_has(&backup.cli(&["rebalance"]).success(), "10");
    let mut cut = 0;
    eventually("about half of the clients have moved", || {
        for (open, address) in watches.iter_mut().zip(&addresses) {
            if !open.is_open() {
                *open = watch(*address);
                cut += 1;
            }
        }
        let mut nodes = cluster.nodes.iter();
        let is_over = nodes.all(|node| node.status().frontend.rebalance_remaining == 0);
        is_over && (8..=12).contains(&returning.open_watches())
    });
    assert!(cut <= 12, "{cut} of 20 watches were cut");
}

#[test]
fn the_vip_goes_to_the_node_that_is_named() {
    let cluster = Cluster::start(3);
    let holder = cluster.holder();
    let (asked, wanted) = (&cluster.nodes[(holder + 1) % 3], (holder + 2) % 3);
    let refused = asked.cli(&["step-down", "--to", "cp9"]);
    assert_eq!((refused.code, cluster.holder()), (Some(1), holder));
    assert_has(&refused.stderr, "cp9");

    asked
        .cli(&["step-down", "--to", cluster.nodes[wanted].name()])
        .success();
    assert_eq!(cluster.holder(), wanted);
}
