//! Switches with ARP inspection shut a port that sends more than 15 frames a second.

use std::time::Duration;

use lab::Cluster;

use super::support::*;

#[test]
fn a_successor_with_two_vips_sends_at_most_ten_arp_frames_in_any_second() {
    let cluster = Cluster::builder(3)
        .priorities(&[200, 150, 100])
        .yaml("vip: [192.0.2.100, 192.0.2.101]")
        .build();
    start_with_holder(&cluster, 0);
    let successor = &cluster.nodes[1].host;
    let filter = format!("arp and ether src {}", successor.mac());
    let options = [
        "-lnq",
        "-tt",
        "--immediate-mode",
        "-Z",
        "root",
        "-i",
        "eth0",
        &filter,
    ];
    let tcpdump = successor.spawn("tcpdump", &options);
    tcpdump.wait_for_output("listening on");

    cluster.nodes[0].host.cut();
    assert_eq!(cluster.successor(0), 1);
    serves(&cluster);
    std::thread::sleep(Duration::from_secs(3));
    // The old holder's return starts a conflict, and another burst.
    cluster.nodes[0].host.restore();
    std::thread::sleep(A_WHILE);

    let output = tcpdump.output();
    let time = |line: &str| line.split(' ').next()?.parse::<f64>().ok();
    let times: Vec<f64> = output.lines().filter_map(time).collect();
    assert!(times.len() > 15, "{output}");
    assert!(
        times.windows(11).all(|frames| frames[10] - frames[0] > 1.0),
        "{output}"
    );
    for form in [
        "Request who-has 192.0.2.101 tell 192.0.2.101",
        "Reply 192.0.2.101 is-at",
    ] {
        assert!(output.contains(form), "{output}");
    }
}
