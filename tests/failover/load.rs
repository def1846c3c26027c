//! A full uplink is not a failure, and would follow the VIP to any successor.

use std::io::{self, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use kubeha_lb::model::VipAnswer;
use lab::{Cluster, eventually};

use super::support::*;

const DOWNLOADS: usize = 200;
const LOADED_FOR: Duration = Duration::from_secs(12);

/// Keeps `step` going on every stream until the time is up.
fn pump(streams: Vec<TcpStream>, until: Instant, step: fn(&TcpStream) -> io::Result<u64>) {
    streams
        .iter()
        .for_each(|it| it.set_nonblocking(true).unwrap());
    while Instant::now() < until {
        streams.iter().for_each(|stream| drop(step(stream)));
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn a_holder_whose_uplink_is_full_keeps_the_vip_though_its_checks_time_out() {
    let cluster = Cluster::builder(3)
        .priorities(&[200, 150, 100])
        .yaml("backends: [{name: far, address: '192.0.2.13:6443'}]")
        .yaml("healthCheck: {timeout: 1s}")
        .build();
    cluster.nodes[0].start();
    becomes_sole_holder(&cluster, 0);
    others(&cluster, 0).for_each(lab::Node::start);
    all_become_healthy(&cluster);
    let (holder, before) = (&cluster.nodes[0], transitions(&cluster));

    holder.host.exec(
        "tc",
        &"qdisc add dev eth0 root tbf rate 100mbit burst 128k latency 500ms"
            .split(' ')
            .collect::<Vec<_>>(),
    );
    let source = holder
        .host
        .run(|| TcpListener::bind("192.0.2.11:9000").unwrap());
    let dial = || TcpStream::connect("192.0.2.11:9000").unwrap();
    let pair = |_| (cluster.client_host.run(dial), source.accept().unwrap().0);
    let (readers, writers) = (0..DOWNLOADS).map(pair).unzip();
    let until = Instant::now() + LOADED_FOR;
    std::thread::scope(|scope| {
        scope.spawn(move || {
            pump(writers, until, |mut it| {
                it.write(&[0; 1 << 16]).map(|n| n as u64)
            })
        });
        scope.spawn(move || pump(readers, until, |mut it| io::copy(&mut it, &mut io::sink())));
        eventually("the backups find the VIP slow", || {
            vip_status(&cluster.nodes[1]).reachability.vip == VipAnswer::Slow
        });
    });
    assert!(
        holder.log().contains("backend far is silent"),
        "{}",
        holder.log()
    );
    assert!(
        !holder.log().contains("no other node took over"),
        "{}",
        holder.log()
    );
    assert_eq!(transitions(&cluster), before);
}
