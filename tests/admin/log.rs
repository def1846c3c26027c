//! The log's formats, and outputs that don't take it.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use lab::{Cluster, Node, Process, binary, eventually, wait_for};
use rustix::fs::{CWD, Mode, OFlags};
use serde_json::Value;

use super::{assert_has, backend};

const ACCESS: &str = "log: {access: true}";

fn start_logging_to(node: &Node, output: &Path) -> Process {
    let mut shell = node.host.command("sh");
    shell.args(["-c", r#"exec "$1" --config "$2" run >"$3" 2>&1"#, "sh"]);
    let process = Process::spawn(
        "kubeha-lb",
        shell.arg(binary()).arg(node.config_path()).arg(output),
    );
    node.cli(&["status", "--wait-ready"]).success();
    process
}

/// A named pipe that holds one page, and its reading end.
fn small_pipe(path: &Path) -> File {
    rustix::fs::mkfifoat(CWD, path, Mode::RWXU).unwrap();
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let reader = rustix::fs::open(path, flags, Mode::empty()).unwrap();
    rustix::pipe::fcntl_setpipe_size(&reader, 4096).unwrap();
    reader.into()
}

/// Makes the relay, the checks and the election each log, and sees that each goes on.
#[track_caller]
fn exercise(cluster: &Cluster) {
    let node = &cluster.nodes[0];
    for _ in 0..60 {
        cluster.client().backend(cluster.service).unwrap();
    }
    node.apiserver().set_ready(false);
    eventually("the check notices", || !backend(node, "cp1").is_usable());
    node.host.link_down();
    eventually("the election notices", || {
        node.status().vip.unwrap().holder.is_none()
    });
    node.host.link_up();
    eventually("it serves again", || {
        cluster.client().backend(cluster.service).is_ok()
    });
}

fn dropped_lines(node: &Node) -> u64 {
    let metrics = node.admin_get("/metrics").unwrap().body;
    let count = metrics
        .lines()
        .find_map(|line| line.strip_prefix("kubeha_log_dropped_total "));
    count.unwrap().parse().unwrap()
}

#[test]
fn connections_are_logged_only_on_request_and_a_reload_changes_the_format() {
    let cluster = Cluster::start(1);
    let node = &cluster.nodes[0];
    cluster.client().backend(cluster.service).unwrap();
    eventually("the connection has ended", || {
        node.status().frontend.connections == 0
    });
    node.process()
        .wait_for_output(" INFO  backend cp1 is ready\n");
    assert!(!node.log().contains("192.0.2.50"), "{}", node.log());

    node.configure("log: {access: true, format: json}");
    eventually("the reload applies", || node.status().reload.reloads > 0);
    cluster.client().backend(cluster.service).unwrap();
    let entry = wait_for("the connection is logged", || {
        let log = node.log();
        let mut entries = log
            .lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok());
        entries.find(|entry| entry["kind"] == "access")
    });
    assert_has(entry["client"].as_str().unwrap(), "192.0.2.50:");
    assert_eq!(entry["backend"], "cp1");
    humantime::parse_rfc3339(entry["time"].as_str().unwrap()).unwrap();
    let events = node.status().events;
    assert!(
        events
            .iter()
            .all(|event| !event.message.contains("192.0.2.50")),
        "{events:?}"
    );
}

#[test]
fn a_blocked_output_stalls_nothing_not_even_the_exit() {
    let cluster = Cluster::builder(1).yaml(ACCESS).build();
    let path = cluster.lab.scratch().path().join("log");
    let reader = small_pipe(&path);
    let daemon = start_logging_to(&cluster.nodes[0], &path);
    exercise(&cluster);
    assert!(
        rustix::io::ioctl_fionread(&reader).unwrap() > 3000,
        "the pipe is full"
    );
    assert!(daemon.stop().success());
}

#[test]
fn a_closed_output_stalls_nothing_and_its_next_reader_hears_of_the_loss() {
    let cluster = Cluster::builder(1).yaml(ACCESS).build();
    let (node, path) = (&cluster.nodes[0], cluster.lab.scratch().path().join("log"));
    let reader = small_pipe(&path);
    let _daemon = start_logging_to(node, &path);
    drop(reader);
    exercise(&cluster);
    assert!(dropped_lines(node) >= 60);

    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let mut reader = File::from(rustix::fs::open(&path, flags, Mode::empty()).unwrap());
    let mut heard = Vec::new();
    eventually("the loss is reported", || {
        reader.read_to_end(&mut heard).ok();
        String::from_utf8_lossy(&heard).contains("log lines were dropped")
    });
}

#[test]
fn a_full_disk_stalls_nothing_and_status_still_has_the_events() {
    let cluster = Cluster::builder(1).yaml(ACCESS).build();
    let node = &cluster.nodes[0];
    let daemon = start_logging_to(node, Path::new("/dev/full"));
    exercise(&cluster);
    assert!(dropped_lines(node) >= 60);
    assert_has(
        &node.cli(&["status", "--output", "json"]).success(),
        "backend cp1 is not ready",
    );
    assert!(daemon.stop().success());
}
