//! Opening the admin port and the control socket.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use lab::Cluster;

use super::assert_has;

#[test]
fn the_socket_is_private_outlives_no_daemon_and_admits_no_second() {
    // Without a VIP, the socket alone keeps a second instance out.
    let cluster = Cluster::builder(1)
        .yaml("{vip: null, secret: null}")
        .build();
    let node = &cluster.nodes[0];
    node.start();
    node.cli(&["status", "--wait-ready"]).success();
    assert_eq!(
        fs::metadata(node.socket()).unwrap().permissions().mode() & 0o777,
        0o600
    );

    node.configure("port: 8444");
    let second = node.cli(&["run"]);
    assert_eq!(second.code, Some(1));
    assert_has(&second.stderr, "another instance is already running");
    node.cli(&["status"]).success();

    node.process().kill();
    assert!(node.socket().exists());
    node.start();
    node.cli(&["status", "--wait-ready"]).success();
    node.process().stop();
    assert!(!node.socket().exists());
}

#[test]
fn what_is_in_the_way_is_named_and_left_alone() {
    let cluster = Cluster::builder(1).build();
    let node = &cluster.nodes[0];
    let refusal = || {
        let output = node.cli(&["run"]);
        assert_eq!((output.code, cluster.holders()), (Some(1), vec![]));
        output.stderr
    };
    let squatter = node.host.run(|| TcpListener::bind("0.0.0.0:8404").unwrap());
    assert_has(&refusal(), "port 8404 is in use");
    drop(squatter);

    node.configure("admin: {listen: '192.0.2.77:8404'}");
    assert_has(&refusal(), "this host lacks that address");

    cluster.lab.scratch().write("cp1/run/admin.sock", "notes");
    assert_has(&refusal(), "is not a socket");
    assert_eq!(fs::read_to_string(node.socket()).unwrap(), "notes");
}

#[test]
fn the_port_may_be_on_the_vip() {
    for (builder, listen) in [
        (Cluster::builder(1), "192.0.2.100:8404"),
        (Cluster::builder(1).ipv6(), "[2001:db8::100]:8404"),
    ] {
        let cluster = builder
            .yaml(&format!("admin: {{listen: '{listen}'}}"))
            .build();
        cluster.nodes[0].start();
        cluster.nodes[0].cli(&["status", "--wait-vip"]).success();
        let response = cluster
            .client()
            .http_get(listen.parse().unwrap(), "/healthz");
        assert_eq!(response.unwrap().status, 200);
    }
}
