use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use kubeha_lb::{config, yaml};
use serde_json::json;

use super::support::*;

const CLUSTER: &str = "--vip 192.0.2.100 --node cp1=192.0.2.11 --node no=192.0.2.12";

fn command(arguments: &str) -> Command {
    let mut command = Command::new(BINARY);
    command.arg("init").args(arguments.split(' '));
    command
}

fn init(arguments: &str) -> Checked {
    command(arguments).output().unwrap().into()
}

#[test]
fn it_prints_a_config_that_loads_with_no_warning() {
    let options =
        "--vip 2001:db8::100 --port 6443 --interface 1e3 --router-id 7 --forwarding relay";
    let checked = check(init(&format!("{CLUSTER} {options}")).stdout);
    assert_eq!((checked.code, &*checked.stderr), (Some(0), ""));
    let settings = checked.json();
    assert_eq!(settings["vip"], json!(["192.0.2.100", "2001:db8::100"]));
    assert_eq!(
        settings["nodes"][1],
        json!({"name": "no", "address": "192.0.2.12"})
    );
    assert_eq!(settings["backends"][0]["address"], "192.0.2.11:6443");
    assert_eq!(settings["interface"], "1e3");
    assert_eq!(
        (&settings["port"], &settings["vrrp"]["routerId"]),
        (&json!(6443), &json!(7))
    );
}

#[test]
fn it_chooses_direct_forwarding_and_says_when_not_to() {
    let file = init(CLUSTER).stdout;
    let checked = check(&file);
    assert_eq!((checked.code, &*checked.stderr), (Some(0), ""));
    assert_eq!(checked.json()["forwarding"], "direct");
    assert!(file.contains("Choose `relay` if"), "{file}");
}

#[test]
fn it_warns_of_a_vip_that_the_nodes_cannot_forward_directly() {
    let run = init(&format!("{CLUSTER} --vip 2001:db8::100"));
    assert_eq!(settings(&run.stdout)["forwarding"], "direct");
    let warning = "warning: node cp1 has no IPv6 address";
    assert!(run.stderr.contains(warning), "{}", run.stderr);
    assert_eq!(init(CLUSTER).stderr, "");
}

/// Older releases refuse the key.
#[test]
fn the_relay_is_chosen_by_leaving_the_key_out() {
    let file = init(&format!("{CLUSTER} --forwarding relay")).stdout;
    assert_eq!(yaml::parse_typed(&file).unwrap().get("forwarding"), None);
    assert_eq!(settings(&file)["forwarding"], "relay");
    let uncommented = file.replace("# forwarding:", "forwarding:");
    assert_eq!(settings(uncommented)["forwarding"], "direct");
}

#[test]
fn local_balancers_listen_on_loopback_and_get_no_secret() {
    let checked = check(init("--local --node cp1=192.0.2.11").stdout);
    assert_eq!((checked.code, &*checked.stderr), (Some(0), ""));
    let settings = checked.json();
    assert_eq!(settings["listenAddress"], "127.0.0.1");
    assert_eq!(settings["sticky"]["enabled"], false);
    assert_eq!(
        (&settings["vip"], &settings["secret"]),
        (&json!([]), &json!([]))
    );
}

#[test]
fn each_run_has_a_fresh_secret() {
    let secret = || {
        let loaded = config::parse(&init(CLUSTER).stdout, "init").unwrap();
        loaded.config.secret[0].expose().to_owned()
    };
    let (first, second) = (secret(), secret());
    assert!(first != second && first.len() >= 43);
}

#[test]
fn a_new_file_that_takes_the_output_becomes_private_and_a_log_does_not() {
    for (earlier, mode) in [("", 0o600), ("a log\n", 0o644)] {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, earlier).unwrap();
        fs::set_permissions(&file, Permissions::from_mode(0o644)).unwrap();
        let output = File::options().append(true).open(&file).unwrap();
        assert!(command(CLUSTER).stdout(output).status().unwrap().success());
        assert_eq!(
            fs::metadata(&file).unwrap().permissions().mode() & 0o777,
            mode
        );
    }
}

#[test]
fn with_no_node_named_the_nodes_find_each_other() {
    let checked = check(init("--vip 192.0.2.100").stdout);
    assert_eq!((checked.code, &*checked.stderr), (Some(0), ""));
    assert_eq!(checked.json()["nodes"], "auto");
}

#[test]
fn bad_arguments_print_no_config() {
    for (arguments, code, message) in [
        ("--node cp1=192.0.2.11", 2, "--vip"),
        ("--local", 2, "--node"),
        (&format!("{CLUSTER} --local"), 2, "cannot be used with"),
        (
            "--local --node cp1=192.0.2.11 --port 6443",
            1,
            "another --port",
        ),
        (&format!("{CLUSTER} --forwarding nat"), 2, "direct, relay"),
        ("--vip 192.0.2.100 --node 192.0.2.11", 2, "NAME=ADDRESS"),
        (
            "--vip lb.example.org --node cp1=192.0.2.11",
            2,
            "not an IP address",
        ),
        (
            "--vip 192.0.2.11 --node cp1=192.0.2.11",
            1,
            "address of node cp1",
        ),
        (
            "--vip 192.0.2.100 --node a=192.0.2.11,a=192.0.2.12",
            1,
            "two nodes are named a",
        ),
    ] {
        let run = init(arguments);
        assert_eq!((run.code, &*run.stdout), (Some(code), ""), "{arguments}");
        assert!(run.stderr.contains(message), "{}", run.stderr);
    }
}
