//! haproxy's socket commands and CSV, compared with what real haproxy answers.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use kubeha_lb::model::AdminState;
use lab::{Cluster, PATIENCE, Process, eventually, run};

use super::{assert_has, backend, tell};

/// Real haproxy on a host of its own, in front of the same apiservers and with the same names.
fn real_haproxy(cluster: &Cluster) -> (lab::Host, Process, PathBuf) {
    let host = cluster.lab.host("haproxy", 60);
    let socket = cluster.lab.scratch().path().join("haproxy.sock");
    let config = format!(
        "global\n stats socket {} level admin\n\
         defaults\n mode tcp\n timeout connect 5s\n timeout client 1m\n timeout server 1m\n\
         listen kubeha-lb\n bind :8443\n stick-table type ip size 200k expire 30m\n stick on src\n \
         option httpchk GET /readyz\n default-server check check-ssl verify none inter 1s\n \
         server cp1 192.0.2.11:6443\n server cp2 192.0.2.12:6443\n",
        socket.display()
    );
    let process = lab::haproxy(&host, &config);
    eventually("haproxy has its socket", || socket.exists());
    (host, process, socket)
}

/// The named columns of each row, by `svname`.
fn columns(csv: &str, wanted: &[&str]) -> BTreeMap<String, Vec<String>> {
    let mut lines = csv
        .trim_start_matches("# ")
        .lines()
        .filter(|line| !line.is_empty());
    let heading = cells(lines.next().unwrap());
    let row = |line| {
        let cells = cells(line);
        assert_eq!(cells.len(), heading.len(), "{line}");
        let cell = |name: &&str| cells[heading.iter().position(|h| h == name).unwrap()].clone();
        (cell(&"svname"), wanted.iter().map(cell).collect())
    };
    lines.map(row).collect()
}

fn cells(line: &str) -> Vec<String> {
    let mut quoted = false;
    let separates = |c| {
        quoted ^= c == '"';
        c == ',' && !quoted
    };
    line.split(separates).map(str::to_owned).collect()
}

#[test]
fn scripts_get_the_answers_that_haproxy_gives() {
    let cluster = Cluster::start(2);
    let node = &cluster.nodes[cluster.holder()];
    let (haproxy_host, _haproxy, theirs) = real_haproxy(&cluster);
    let ours = node.socket();
    let both = |line: &str| (tell(&ours, line), tell(&theirs, line));
    let stat = |socket: &Path| {
        let wanted = "pxname status weight act bck pid sid type mode algo addr check_status \
                      check_code check_rise check_fall";
        columns(
            &tell(socket, "show stat\n"),
            &wanted.split(' ').collect::<Vec<_>>(),
        )
    };
    let agree = |what: &str| {
        let deadline = std::time::Instant::now() + PATIENCE / 2;
        eventually(what, || {
            stat(&ours) == stat(&theirs) || std::time::Instant::now() > deadline
        });
        assert_eq!(stat(&ours), stat(&theirs), "{what}");
    };
    agree("at the start");

    let (our_csv, their_csv) = both("show stat\n");
    assert!(
        their_csv.starts_with(our_csv.lines().next().unwrap()),
        "{our_csv}"
    );
    let over_http = node.admin_get("/stats;csv").unwrap().body;
    assert_eq!(
        columns(&over_http, &["status"]),
        columns(&our_csv, &["status"])
    );
    let (our_rows, their_rows) = both("show stat -1 4 2\n");
    assert_eq!(columns(&our_rows, &[]), columns(&their_rows, &[]));

    for line in [
        "set server kubeha-lb/cp1 weight 5;get weight kubeha-lb/cp1",
        "set weight kubeha-lb/cp1 300%;get weight kubeha-lb/#1",
        "set server kubeha-lb/cp1 weight 300",
        "set server kubeha-lb/cp1 state sleepy",
        "set server kubeha-lb/cp9 state drain",
        "disable server cp1",
        "show backend;show table",
        "prompt\nget weight kubeha-lb/cp2\nenable server kubeha-lb/cp2\nquit",
    ] {
        let (our_answer, their_answer) = both(&format!("{line}\n"));
        assert_eq!(our_answer, their_answer, "{line}");
    }

    let (our_info, their_info) = both("show info\n");
    for (name, _) in our_info.lines().filter_map(|line| line.split_once(": ")) {
        assert_has(&format!("\n{their_info}"), &format!("\n{name}: "));
    }
    assert_has(&our_info, &format!("\nPid: {}\n", node.process().pid()));

    cluster.client().backend(cluster.service).unwrap();
    cluster
        .client()
        .backend((haproxy_host.address(), 8443).into())
        .unwrap();
    let (our_table, their_table) = both("show table kubeha-lb\n");
    let shape = |table: &str| table.replace(|c: char| c.is_ascii_hexdigit(), "");
    assert_eq!(shape(&our_table), shape(&their_table));
    assert_has(&our_table, " key=192.0.2.50 use=0 exp=");

    let states = |table: &str| {
        let fields = |line: &str| {
            line.split(' ')
                .skip(1)
                .take(8)
                .collect::<Vec<_>>()
                .join(" ")
        };
        table.lines().map(fields).collect::<Vec<_>>()
    };
    for (line, status) in [
        ("set server kubeha-lb/cp2 state drain\n", "DRAIN"),
        ("set server kubeha-lb/cp2 state maint\n", "MAINT"),
        ("enable server kubeha-lb/cp2\n", "UP"),
    ] {
        assert_eq!(both(line), ("\n".into(), "\n".into()), "{line}");
        eventually(line, || {
            [&ours, &theirs]
                .iter()
                .all(|socket| stat(socket)["cp2"][1] == status)
        });
        let (our_states, their_states) = both("show servers state\n");
        assert_eq!(states(&our_states), states(&their_states), "{line}");
    }
    cluster.nodes[1].apiserver().set_ready(false);
    eventually("cp2 is down", || stat(&ours)["cp2"][1] == "DOWN");
    agree("with a backend down");
}

#[test]
fn old_scripts_keep_their_proxy_name_and_reach_every_node() {
    let cluster = Cluster::start(2);
    let (holder, backup) = (
        &cluster.nodes[cluster.holder()],
        &cluster.nodes[1 - cluster.holder()],
    );
    let socat = |line: &str| {
        let script = r#"echo "$1" | "$2" -t 30 stdio "unix-connect:$3""#;
        let mut shell = backup.host.command("sh");
        shell
            .args(["-c", script, "sh", line])
            .arg(lab::program("socat"));
        run(shell.arg(backup.socket())).success()
    };
    assert_eq!(socat("disable server k8s-api/cp1"), "\n");
    eventually("the holder has it", || {
        backend(holder, "cp1").admin_state == AdminState::Maintenance
    });

    let mut watch = cluster.client().watch(cluster.service).unwrap();
    assert_eq!(socat("shutdown sessions server k8s-api/cp2"), "\n");
    assert!(watch.wait_closed(PATIENCE).is_some());

    assert_has(&socat("disable server k8s-api/cp2"), "force");
    assert_eq!(socat("disable server k8s-api/cp2 force"), "\n");
    assert_has(&socat("show sess"), "Unknown command");
}

#[test]
fn a_name_is_no_formula_in_the_csv() {
    let backends = r#"backends: [{name: '=SUM(1,2)', address: 192.0.2.11}]"#;
    let cluster = Cluster::builder(1).yaml(backends).start();
    let csv = cluster.nodes[0].admin_get("/stats;csv").unwrap().body;
    assert_eq!(columns(&csv, &["status"])["\"'=SUM(1,2)\""], ["UP"]);
}
