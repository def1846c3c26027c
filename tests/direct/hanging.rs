//! Untidy faults, after which no client may be left waiting, and no dead connection counted.

use lab::{Cluster, Watch, eventually_within};

use super::support::*;
use crate::failover::hanging::{assert_resets_get_through, client_routed_by_source};
use crate::failover::support::{RESET_LIMIT, is_reset};

/// The watches whose owner is `node`, and the others, each from an address of its own.
fn watches(cluster: &Cluster, node: usize) -> (Vec<Watch>, Vec<Watch>) {
    let clients = remote_clients(cluster, 6).into_iter();
    let all = clients.map(|client| client.watch(cluster.service).unwrap());
    let watches = all.partition(|watch| watch.backend == cluster.nodes[node].name());
    // Long enough for the owners to tell their peers.
    std::thread::sleep(ms(300));
    watches
}

#[test]
fn resets_follow_routing_rules_pass_a_strict_firewall_and_wait_for_a_path() {
    let cluster = Cluster::start(3);
    let (far, _router) = client_routed_by_source(&cluster);
    let relayed = far.client().watch(cluster.service).unwrap();
    configure_all(&cluster, "forwarding: direct");
    let (mut prompt, _others) = watches(&cluster, settle(&cluster));
    let mut late = prompt.pop().unwrap();
    prompt.push(relayed);
    assert_resets_get_through(&cluster, &mut prompt, &mut late);
}

#[test]
fn an_owner_that_was_cut_off_counts_out_the_clients_that_were_reset_meanwhile() {
    let cluster = start(direct(3));
    let index = (cluster.holder() + 1) % 3;
    let owner = &cluster.nodes[index];
    let (mut doomed, mut others) = watches(&cluster, index);
    assert_ne!(owner.apiserver().open_watches(), 0);

    owner.host.cut();
    doomed.iter_mut().for_each(is_reset);
    owner.host.restore();
    eventually_within(RESET_LIMIT, "the apiserver has let them go", || {
        owner.apiserver().open_watches() + direct_connections([owner]) == 0
    });
    assert!(others.iter_mut().all(Watch::echoes));
}
