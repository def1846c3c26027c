//! The other architecture's binary, under qemu-user, beside two nodes of this one.

use std::collections::BTreeSet;

use lab::{Cluster, Node, eventually};

use super::{dist, files};

#[test]
#[ignore = "needs a cross build; scripts/check-release runs it"]
fn the_other_architecture_holds_the_vip_balances_and_hands_over() {
    let (architecture, emulator) = match files::ARCHITECTURE {
        "amd64" => ("arm64", "qemu-aarch64"),
        _ => ("amd64", "qemu-x86_64"),
    };
    // Under qemu-user, joining an IPv4 multicast group by the interface's index fails.
    let cluster = Cluster::builder(3).ipv6().build();
    let script = format!(
        "#!/bin/sh\nexec {} {} \"$@\"",
        lab::program(emulator).display(),
        files::path(dist(), architecture, "")
    );
    let emulated = &cluster.nodes[0];
    emulated.set_binary(&cluster.lab.scratch().script("emulated", &script));
    emulated.start();
    cluster.holder();
    cluster.nodes[1..].iter().for_each(Node::start);
    assert_eq!(cluster.settle(), 0);

    let sources = cluster
        .client_host
        .add_client_addresses_like(cluster.service.ip(), 6);
    let backends = || {
        let clients = sources
            .iter()
            .map(|source| cluster.client().with_source(*source));
        let names = clients.map(|client| client.backend(cluster.service).unwrap());
        Vec::from_iter(BTreeSet::from_iter(names))
    };
    assert_eq!(backends(), ["cp1", "cp2", "cp3"]);

    cluster.nodes[1].apiserver().kill();
    eventually("the dead apiserver fails its check", || {
        !emulated.status().backends[1].is_usable()
    });
    assert_eq!(backends(), ["cp1", "cp3"]);

    assert!(emulated.process().stop().success());
    cluster.successor(0);
    cluster.traffic().stop();
}
