//! Floods, slow clients and oversized requests on the admin port and the control socket.

use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use lab::{Cluster, Node, PATIENCE, eventually};

use super::{admin_address, assert_has, tell};

fn descriptors(node: &Node) -> usize {
    let directory = format!("/proc/{}/fd", node.process().pid());
    std::fs::read_dir(directory).unwrap().count()
}

/// Reads until the other side closes or resets.
#[track_caller]
fn last_words(mut stream: impl Read) -> String {
    let mut bytes = Vec::new();
    if let Err(error) = stream.read_to_end(&mut bytes) {
        assert_eq!(error.kind(), ErrorKind::ConnectionReset, "it stayed open");
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

#[test]
fn idle_clients_are_bounded_lock_nobody_out_and_time_out() {
    let cluster = Cluster::start(1);
    let node = &cluster.nodes[0];
    let before = descriptors(node);
    let mut early = node.host.client().tcp(admin_address(node)).unwrap();
    let idle_tcp = |_| {
        let mut stream = cluster.client().tcp(admin_address(node)).unwrap();
        stream.write_all(b"GET /metrics HTTP/1.1\r\nHost:").ok();
        stream
    };
    let mut tcp: Vec<_> = (0..100).map(idle_tcp).collect();
    early.write_all(b"GET /healthz HTTP/1.0\r\n\r\n").unwrap();
    assert_has(&last_words(early), "200 OK");
    tcp.extend((0..100).map(idle_tcp));
    let unix: Vec<_> = (0..100)
        .map(|_| UnixStream::connect(node.socket()).unwrap())
        .collect();

    assert_eq!(
        cluster
            .client()
            .http_get(admin_address(node), "/healthz")
            .unwrap()
            .status,
        200
    );
    node.cli(&["status"]).success();
    let open = descriptors(node);
    assert!(
        open <= before + kubeha_lb::admin::MAX_CONNECTIONS + 4,
        "{before} became {open}"
    );

    for stream in tcp {
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        last_words(stream);
    }
    for stream in unix {
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        last_words(stream);
    }
    eventually("the descriptors are back", || {
        descriptors(node) <= before + 1
    });
}

#[test]
fn oversized_and_garbled_requests_get_a_refusal() {
    let cluster = Cluster::start(1);
    let node = &cluster.nodes[0];
    let http = |request: &[u8]| {
        let mut stream = cluster.client().tcp(admin_address(node)).unwrap();
        stream.write_all(request).unwrap();
        last_words(stream)
    };
    let with_cookie = |size| {
        format!(
            "GET /healthz HTTP/1.1\r\nCookie: {}\r\n\r\n",
            "x".repeat(size)
        )
    };
    assert_has(&http(with_cookie(30 << 10).as_bytes()), " 200 ");
    assert_has(
        &http(&with_cookie(40 << 10).as_bytes()[..32 << 10]),
        " 431 ",
    );
    assert_has(&http(b"\x16\x03\x01\x02\x00\xff\r\n\r\n"), " 400 ");

    assert_has(
        &tell(&node.socket(), &"x".repeat((16 << 10) + 1)),
        "limit of 16 KiB",
    );
    assert_has(&tell(&node.socket(), "\0\u{1b}[2J\n"), "Unknown command");
    assert_has(
        &tell(&node.socket(), "{\"command\":\"fly\"}\n"),
        "{\"error\":",
    );
    node.cli(&["status"]).success();
}

#[test]
fn a_flood_disturbs_neither_the_vip_nor_its_clients() {
    let cluster = Cluster::start(2);
    let holder = cluster.holder();
    let node = &cluster.nodes[holder];
    let transitions = || [0, 1].map(|index| cluster.status(index).vip.unwrap().transitions);
    let (before, traffic) = (transitions(), cluster.traffic());
    let end = Instant::now() + Duration::from_secs(3);
    let repeat = |request: &dyn Fn() -> bool| {
        let answers = std::iter::from_fn(|| (Instant::now() < end).then(request));
        answers.filter(|answered| *answered).count()
    };
    let get = |path| {
        cluster
            .client()
            .http_get(admin_address(node), path)
            .is_ok_and(|r| r.status == 200)
    };
    std::thread::scope(|scope| {
        let mut floods = Vec::new();
        for path in ["/metrics", "/stats", "/status", "/healthz"].repeat(6) {
            floods.push(scope.spawn(move || repeat(&|| get(path))));
        }
        for _ in 0..8 {
            floods.push(
                scope.spawn(|| repeat(&|| tell(&node.socket(), "show stat\n").contains("cp1"))),
            );
        }
        for flood in floods {
            assert!(flood.join().unwrap() > 0, "every client gets its turn");
        }
    });
    let report = traffic.stop();
    assert!(report.failures().is_empty(), "{:?}", report.failures());
    assert_eq!((cluster.holder(), transitions()), (holder, before));
}
