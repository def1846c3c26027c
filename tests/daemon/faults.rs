//! Nothing that goes wrong around the election stalls it, and a half-dead node lets go.

use std::net::SocketAddr;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::time::{Duration, Instant};

use kubeha_lb::model::{AlarmKind, Role};
use kubeha_lb::net::{Advert, Auth};
use lab::{Cluster, Process, Signal, VIP, eventually, holds_for, program};
use socket2::{Domain, Protocol, Socket, Type};

use super::{alarm, transitions, wrapped};

/// Starts cp2 through `script`, and has it take the VIP, serve, and hand the VIP back.
fn assert_elects_under(script: &str, meanwhile: impl FnOnce(&Cluster, &Process)) {
    let cluster = Cluster::builder(2).yaml("log: {access: true}").build();
    let (healthy, afflicted) = (&cluster.nodes[0], &cluster.nodes[1]);
    healthy.start();
    assert_eq!(cluster.holder(), 0);
    let directory = afflicted.socket().with_file_name("");
    std::fs::create_dir_all(&directory).unwrap();
    let wrapper = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        script,
        directory.to_str().unwrap(),
    ];
    let daemon = Process::spawn("afflicted", &mut wrapped(afflicted, &wrapper));
    eventually("it joins", || afflicted.status().peers[0].view.is_some());
    meanwhile(&cluster, &daemon);

    healthy.process().kill();
    eventually("it takes over", || cluster.holders() == [1]);
    for _ in 0..50 {
        cluster.client().backend(cluster.service).unwrap();
    }
    healthy.start();
    eventually("the other rejoins", || {
        afflicted.status().peers[0].view.is_some()
    });
    assert_eq!(daemon.stop().code(), Some(0));
    assert_eq!(cluster.holder(), 0);
}

#[test]
fn a_blocked_closed_or_full_output_stalls_nothing() {
    let blocked = r#"mkfifo "$0/pipe"; exec 3<>"$0/pipe"
        dd if=/dev/zero of="$0/pipe" oflag=nonblock bs=4096 count=9999; exec "$@" >&3 2>&3"#;
    let broken = r#"mkfifo "$0/pipe"; exec 3<>"$0/pipe" >"$0/pipe" 2>&1 3<&-; exec "$@""#;
    for script in [
        blocked,
        broken,
        r#"exec "$@" >&- 2>&-"#,
        r#"exec "$@" >/dev/full 2>&1"#,
    ] {
        assert_elects_under(script, |_, _| {});
    }
}

#[test]
fn a_full_disk_stalls_nothing_and_loses_no_drain() {
    let full = r#"mount -t tmpfs -o size=16k full "$0"; cat /dev/zero >"$0/filler"; exec "$@""#;
    assert_elects_under(full, |cluster, daemon| {
        cluster.nodes[0].cli(&["drain", "cp1", "--force"]).success();
        daemon.wait_for_output("cannot save drain states");
        assert!(!cluster.status(1).backends[0].is_usable());
        let left = std::fs::read_dir(format!(
            "/proc/{}/root{}",
            daemon.pid(),
            cluster.nodes[1].socket().with_file_name("").display()
        ));
        let mut names: Vec<_> = left
            .unwrap()
            .map(|entry| entry.unwrap().file_name())
            .collect();
        names.sort();
        assert_eq!(names, ["admin.sock", "filler"]);
    });
}

#[test]
fn a_node_whose_relay_is_stuck_gives_up_the_vip() {
    let cluster = Cluster::start(2);
    let holder = cluster.holder();
    let node = &cluster.nodes[holder];
    let threads = std::fs::read_dir(format!("/proc/{}/task", node.process().pid())).unwrap();
    let is_relay =
        |path: &std::path::PathBuf| std::fs::read(path.join("comm")).unwrap() == b"relay-0\n";
    let relay = threads
        .map(|entry| entry.unwrap().path())
        .find(is_relay)
        .unwrap();
    // Holds that one thread at its next system call, until strace ends.
    let mut hold = Command::new(program("strace"));
    hold.args(["-e", "inject=all:delay_enter=600s", "-p"])
        .arg(relay.file_name().unwrap());
    let hold = Process::spawn("strace", &mut hold);

    eventually("the VIP moves", || cluster.holders() == [1 - holder]);
    eventually("it says why", || {
        alarm(node, AlarmKind::RelayStalled).is_some()
    });
    eventually("liveness fails", || {
        node.admin_get("/healthz").unwrap().status == 503
    });
    hold.kill();
    eventually("it is a backup again", || {
        node.status().vip.unwrap().role == Role::Backup
    });
}

#[test]
fn a_panic_on_any_thread_ends_the_process() {
    const AS_CHILD: &str = "PANIC_ON_A_THREAD";
    if std::env::var_os(AS_CHILD).is_some() {
        kubeha_lb::daemon::abort_on_panic(None);
        let _ = std::thread::spawn(|| panic!("on purpose")).join();
        return;
    }
    let mut child = Command::new("sh");
    child.args(["-c", r#"ulimit -c 0; exec "$0" a_panic_on_any_thread"#]);
    let output = child
        .arg(std::env::current_exe().unwrap())
        .env(AS_CHILD, "1")
        .output();
    assert_eq!(
        output.unwrap().status.signal(),
        Some(Signal::ABORT.as_raw())
    );
}

#[test]
fn a_flood_of_advertisements_moves_nothing_and_fills_no_log() {
    let cluster = Cluster::start(2);
    let before = transitions(&cluster);
    let traffic = cluster.traffic();
    let stranger = cluster.lab.host("stranger", 66);
    let source = stranger.address();
    let targets: Vec<_> = cluster
        .nodes
        .iter()
        .map(|node| node.host.address())
        .collect();
    stranger.run(|| {
        let socket = Socket::new(Domain::IPV4, Type::RAW, Some(Protocol::from(112))).unwrap();
        let end = Instant::now() + Duration::from_secs(2);
        for (router_id, target) in (1..=255)
            .cycle()
            .zip(targets.iter().cycle())
            .take(1_000_000)
        {
            let (interval, addresses) = (Duration::from_millis(10), vec![VIP]);
            let advert = Advert {
                version: 3,
                router_id,
                priority: 255,
                interval,
                addresses,
                auth: Auth::None,
            };
            let _ = socket.send_to(
                &advert.encode(source, *target),
                &SocketAddr::new(*target, 0).into(),
            );
            if Instant::now() > end {
                break;
            }
        }
    });
    holds_for(Duration::from_secs(1), "nothing moves", || {
        transitions(&cluster) == before
    });
    traffic.stop().assert_none_failed();
    for node in &cluster.nodes {
        assert!(node.status().vip.unwrap().adverts_rejected["router_id"] > 100);
        assert!(node.log().lines().count() < 60, "{}", node.log());
    }
}

#[test]
fn a_node_that_loses_its_own_address_sits_out_until_it_is_back() {
    let cluster = Cluster::start(2);
    let holder = cluster.holder();
    let node = &cluster.nodes[holder];
    let address = format!("{}/24 dev eth0", node.host.address());
    node.host.ip(&format!("address delete {address}"));
    eventually("the VIP moves", || cluster.holders() == [1 - holder]);
    eventually("it says why", || {
        alarm(node, AlarmKind::LinkDown).is_some_and(|message| message.contains("lost its address"))
    });
    node.host.ip(&format!("address add {address}"));
    assert_eq!(cluster.settle(), 1 - holder);
}
