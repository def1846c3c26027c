//! Three real kubeha-lb nodes in private network namespaces lose the holder of their VIP, and the
//! watches on the other two apiservers go on. Run it with scripts/demo.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use kubeha_lb::model::{Forwarding, ForwardingStatus, PathCause};
use lab::{Cluster, PATIENCE};

fn main() -> anyhow::Result<()> {
    println!("Starting three nodes, each with kubeha-lb and a stand-in apiserver...");
    let cluster = Cluster::builder(3).yaml("forwarding: direct").start();
    let forwarding = lab::wait_for("the nodes have chosen a path", || {
        let mut all = Vec::from_iter(cluster.nodes.iter().map(|node| node.status().forwarding));
        // Some kernels let no user namespace rewrite packets.
        let is_final = |one: &ForwardingStatus| {
            one.path == Forwarding::Direct || one.cause == PathCause::Kernel
        };
        all.iter().all(is_final).then(|| all.swap_remove(0))
    });
    let is_direct = forwarding.path == Forwarding::Direct;
    if !is_direct {
        println!("They use the relay, because {}.", forwarding.reason);
        println!("So no watch will survive. Run this as root to see direct forwarding.");
    }
    let (service, holder) = (cluster.service, &cluster.nodes[cluster.holder()]);
    println!("{} holds the VIP, {service}.\n", holder.name());

    println!("Six clients each open a watch:");
    let mut watches = Vec::new();
    for source in cluster.client_host.add_client_addresses(6) {
        let watch = cluster.client().with_source(source).watch(service)?;
        println!("  {source} -> {service} -> apiserver on {}", watch.backend);
        watches.push((source, watch));
    }
    let elsewhere = watches.iter().find(|(_, one)| one.backend != holder.name());
    let &(source, _) = elsewhere.context("every client got the same apiserver")?;
    let (mut others, mut doomed): (Vec<_>, Vec<_>) = watches
        .into_iter()
        .partition(|(_, watch)| is_direct && watch.backend != holder.name());

    println!("\n{source} also connects every 20 ms.");
    let traffic = lab::Traffic::at_fixed_rate(cluster.client().with_source(source), service);
    std::thread::sleep(Duration::from_secs(1));

    println!(
        "Cutting {} off the network, without warning...\n",
        holder.name()
    );
    holder.host.cut();
    let cut = Instant::now();
    for (source, watch) in &mut doomed {
        let ending = watch.wait_closed(PATIENCE);
        ending.with_context(|| format!("the watch of {source} was never reset"))?;
        let seconds = cut.elapsed().as_secs_f64();
        let backend = &watch.backend;
        println!("  {source}: its watch on {backend} was reset within {seconds:.2} s");
    }
    traffic.wait_for_success();
    let report = traffic.stop();
    for (source, watch) in &mut others {
        ensure!(watch.echoes(), "the watch of {source} did not survive");
        let backend = &watch.backend;
        println!("  {source}: its watch on {backend} survived, on the same connection");
    }

    let successor = &cluster.nodes[cluster.successor(cluster.index_of(holder.name()))];
    println!(
        "\n{} now holds the VIP. Service stopped for {:.2} s.",
        successor.name(),
        report.longest_gap().as_secs_f64()
    );

    println!("\n$ kubeha-lb status    # on {}", successor.name());
    print!("{}", successor.cli(&["status"]).stdout);

    drop((doomed, others));
    drop(cluster);
    println!("\nThe nodes and their network are gone.");
    Ok(())
}
