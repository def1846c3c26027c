//! Three real kubeha-lb nodes in private network namespaces lose the holder of their VIP.
//! Run it with scripts/demo.

use std::time::Instant;

use anyhow::Context;
use lab::{Cluster, PATIENCE};

fn main() -> anyhow::Result<()> {
    println!("Starting three nodes, each with kubeha-lb and a stand-in apiserver...");
    let cluster = Cluster::start(3);
    let (service, holder) = (cluster.service, &cluster.nodes[cluster.holder()]);
    println!("{} holds the VIP, {service}.\n", holder.name());

    let mut clients = Vec::new();
    for source in cluster.client_host.add_client_addresses(3) {
        let client = cluster.client().with_source(source);
        let backend = client.backend(service)?;
        println!("  client {source} -> {service} -> apiserver on {backend}");
        clients.push((client, backend));
    }
    let elsewhere = clients.into_iter().find(|(_, name)| name != holder.name());
    let (client, _) = elsewhere.context("every client got the same apiserver")?;

    println!("\nOne client keeps an idle watch open, and connects every 20 ms.");
    let mut watch = client.watch(service)?;
    let traffic = lab::Traffic::at_fixed_rate(client, service);
    lab::holds_for(
        std::time::Duration::from_secs(1),
        "the watch is open",
        || watch.is_open(),
    );

    println!(
        "Cutting {} off the network, without warning...\n",
        holder.name()
    );
    holder.host.cut();
    let cut = Instant::now();
    watch
        .wait_closed(PATIENCE)
        .context("the watch was never reset")?;
    let reset_after = cut.elapsed();
    traffic.wait_for_success();
    let report = traffic.stop();

    let successor = &cluster.nodes[cluster.successor(cluster.index_of(holder.name()))];
    println!("  new holder            {}", successor.name());
    println!(
        "  service stopped for   {:.2} s",
        report.longest_gap().as_secs_f64()
    );
    println!("  watch reset after     {:.2} s", reset_after.as_secs_f64());
    println!(
        "  client's apiserver    {}",
        report.backends().join(", then ")
    );

    println!("\n$ kubeha-lb status    # on {}", successor.name());
    print!("{}", successor.cli(&["status"]).stdout);

    drop(watch);
    drop(cluster);
    println!("\nThe nodes and their network are gone.");
    Ok(())
}
