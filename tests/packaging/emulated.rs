//! The other architecture's binary, under qemu-user.

use lab::{Cluster, eventually};

use super::{dist, files};

#[test]
#[ignore = "needs a cross build; scripts/check-release runs it"]
fn the_other_architecture_balances_around_a_dead_apiserver() {
    let (architecture, emulator) = match files::ARCHITECTURE {
        "amd64" => ("arm64", "qemu-aarch64"),
        _ => ("amd64", "qemu-x86_64"),
    };
    // qemu-user passes on too little of netlink and of raw sockets for a VIP.
    let cluster = Cluster::builder(3).yaml("vip: null").build();
    let script = format!(
        "#!/bin/sh\nexec {} {} \"$@\"",
        lab::program(emulator).display(),
        files::path(dist(), architecture, "")
    );
    let emulated = &cluster.nodes[0];
    emulated.set_binary(&cluster.lab.scratch().script("emulated", &script));
    cluster.nodes.iter().for_each(lab::Node::start);

    let service = (emulated.host.address(), cluster.service.port()).into();
    let usable = || {
        emulated
            .status()
            .backends
            .iter()
            .filter(|one| one.is_usable())
            .count()
    };
    eventually("every apiserver passes its check", || usable() == 3);
    eventually("the native nodes are its peers", || {
        emulated
            .status()
            .peers
            .iter()
            .filter(|peer| peer.view.is_some())
            .count()
            == 2
    });
    let sources = cluster.client_host.add_client_addresses(6);
    let backends = || {
        let clients = sources
            .iter()
            .map(|source| cluster.client().with_source(*source));
        let names = clients.map(|client| client.backend(service).unwrap());
        Vec::from_iter(std::collections::BTreeSet::from_iter(names))
    };
    assert_eq!(backends(), ["cp1", "cp2", "cp3"]);

    cluster.nodes[1].apiserver().kill();
    eventually("the dead apiserver fails its check", || usable() == 2);
    assert_eq!(backends(), ["cp1", "cp3"]);
    assert!(emulated.cli(&["status"]).stdout.contains("cp2"));
    assert!(emulated.process().stop().success());
}
