//! What the daemon keeps across a restart and a reboot, and what `status` reads from it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use kubeha_lb::model::{AdminState, AlarmKind};
use lab::{Cluster, Node, eventually, run, wait_for};
use serde_json::Value;

use super::alarm;

fn stored_files(node: &Node) -> Vec<PathBuf> {
    let directories = fs::read_dir(node.host.state_directory()).unwrap().flatten();
    let files = directories.flat_map(|directory| fs::read_dir(directory.path()).unwrap());
    files.map(|file| file.unwrap().path()).collect()
}

/// The host's /run is empty after it.
fn reboot(cluster: &Cluster) {
    for node in &cluster.nodes {
        node.process().stop();
        fs::remove_dir_all(node.socket().parent().unwrap()).unwrap();
    }
    cluster.nodes.iter().for_each(Node::start);
}

#[test]
fn a_cluster_whose_files_are_ruined_starts_from_the_last_that_worked() {
    let yaml = "{secret: null, secretFile: secret, healthCheck: {caFile: ca.crt}}";
    let cluster = Cluster::builder(3).yaml(yaml).build();
    let file = |node: &Node, name: &str| node.config_path().with_file_name(name);
    for node in &cluster.nodes {
        fs::write(file(node, "secret"), "0123456789abcdefghij\n").unwrap();
        fs::write(file(node, "ca.crt"), lab::ca().pem()).unwrap();
        node.start();
    }
    cluster.settle();
    let [misspelt, missing, secretless] = &cluster.nodes[..] else {
        unreachable!()
    };
    // Only what has run counts: the reload does, and the new port does not.
    misspelt.configure("{maxConnections: 7, port: 9443}");
    eventually("it reloads", || misspelt.status().reload.reloads == 1);
    misspelt.configure("prot: 1");
    for name in ["config.yaml", "secret", "ca.crt"] {
        fs::remove_file(file(missing, name)).unwrap();
    }
    fs::write(file(secretless, "secret"), "").unwrap();

    reboot(&cluster);
    cluster.settle();
    cluster.client().backend(cluster.service).unwrap();
    assert_eq!(misspelt.status().frontend.connections_limit, 7);
    for (node, cause) in [
        (misspelt, "prot"),
        (missing, "no such file"),
        (secretless, "is empty"),
    ] {
        let message = alarm(node, AlarmKind::ReloadFailed).unwrap();
        assert!(
            message.contains("last config that worked") && message.contains(cause),
            "{message}"
        );
        assert!(node.log().contains(&message) && node.cli(&["status"]).success().contains(cause));
        let metrics = node.admin_get("/metrics").unwrap().body;
        assert!(metrics.contains("\nkubeha_config_reload_success 0"));
        for file in stored_files(node) {
            assert_eq!(
                file.metadata().unwrap().permissions().mode() & 0o777,
                0o600,
                "{file:?}"
            );
        }
    }

    // It outlasts a second restart, and a mended file ends it.
    reboot(&cluster);
    cluster.settle();
    misspelt.configure("{prot: null, port: null}");
    eventually("the alarm ends", || {
        alarm(misspelt, AlarmKind::ReloadFailed).is_none()
    });
}

#[test]
fn so_does_a_node_whose_file_names_no_real_interface() {
    let cluster = Cluster::start(1);
    let node = &cluster.nodes[0];
    node.configure("interface: eth9");
    reboot(&cluster);
    let message = wait_for("it gives up waiting", || {
        alarm(node, AlarmKind::ReloadFailed)
    });
    assert!(message.contains("no interface named `eth9`"), "{message}");
    cluster.settle();
}

#[test]
fn another_path_and_a_record_that_cannot_be_read_give_the_files_own_error() {
    let cluster = Cluster::start(1);
    let node = &cluster.nodes[0];
    node.process().stop();
    let mut mistyped = node.host.command(lab::binary());
    let output = run(mistyped
        .arg("run")
        .arg("-c")
        .arg(node.config_path().with_extension("yml")));
    assert!(
        output.code == Some(1) && output.stderr.contains("no such file"),
        "{output:#?}"
    );

    // As a later release may leave it.
    let record = stored_files(node)
        .into_iter()
        .find(|it| it.ends_with("last-good.json"))
        .unwrap();
    let later = fs::read_to_string(&record)
        .unwrap()
        .replace("vip:", "later: 1\\nvip:");
    fs::write(record, later).unwrap();
    node.configure("prot: 1");
    let output = node.cli(&["run"]);
    assert!(
        output.code == Some(1) && output.stderr.contains("`prot`"),
        "{output:#?}"
    );
}

#[test]
fn a_drain_and_its_end_outlast_a_reboot_of_every_node() {
    let cluster = Cluster::start(3);
    let all_have =
        |state| (cluster.nodes.iter()).all(|it| it.status().backends[1].admin_state == state);
    for (command, state) in [
        ("drain", AdminState::Drain),
        ("undrain", AdminState::Enabled),
    ] {
        cluster.nodes[0].cli(&[command, "cp2"]).success();
        eventually("every node knows", || all_have(state));
        reboot(&cluster);
        assert!(all_have(state), "{state:?}");
    }
}

#[test]
fn status_says_how_the_last_run_ended() {
    let cluster = Cluster::start(1);
    let node = &cluster.nodes[0];
    let ended = |cause: &str| {
        let json: Value =
            serde_json::from_str(&node.cli(&["status", "-o", "json"]).stdout).unwrap();
        let exit = json["lastExit"].as_str().unwrap();
        assert!(exit.contains(cause), "{exit}");
        assert!(
            node.cli(&["status"])
                .stdout
                .contains(&format!("Last exit: {exit}"))
        );
    };
    // A second instance must not speak for the first.
    assert_eq!(node.cli(&["run"]).code, Some(1));
    node.process().kill();
    ended("was killed");
    let record = stored_files(node)
        .into_iter()
        .find(|it| it.ends_with("exit.json"))
        .unwrap();
    let earlier_boot = fs::read_to_string(&record)
        .unwrap()
        .replace(r#""boot":""#, r#""boot":"x"#);
    fs::write(record, earlier_boot).unwrap();
    ended("lost power");

    node.start();
    node.status();
    node.process().stop();
    ended("asked to stop");

    let _squatter = node
        .host
        .run(|| std::net::TcpListener::bind("0.0.0.0:8443").unwrap());
    assert_eq!(node.cli(&["run"]).code, Some(1));
    ended("port 8443 is already in use");
}

#[test]
fn the_build_is_the_linkers_wherever_it_is_shown() {
    let cluster = Cluster::start(1);
    let node = &cluster.nodes[0];
    let notes = node
        .host
        .exec("readelf", &["-n", node.binary().to_str().unwrap()]);
    let id = &notes.split_once("Build ID: ").unwrap().1[..12];
    let name = format!("kubeha-lb {}+{id}", env!("CARGO_PKG_VERSION"));
    assert_eq!(node.cli(&["--version"]).success().trim(), name);
    assert!(node.cli(&["status"]).success().contains(&name));
    let metrics = node.admin_get("/metrics").unwrap().body;
    assert!(
        metrics.contains(&format!(",build=\"{id}\"}} 1")),
        "{metrics}"
    );
}
