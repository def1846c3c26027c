//! What `check` says of settings that keep `forwarding: direct` from taking effect.

use std::process::Command;

use super::support::*;

const NODES: &str = "nodes: [{name: cp1, address: 192.0.2.11}, {name: cp2, address: 192.0.2.12}]";
const SECRET: &str = "secret: SECRET-in-use-0123456789";
const VIP: &str = "vip: 192.0.2.100";

fn file(forwarding: &str, settings: &[&str]) -> String {
    let settings = settings.join("\n");
    format!("apiVersion: kubeha-lb/v1\nforwarding: {forwarding}\n{settings}\n")
}

#[test]
fn each_obstacle_is_a_warning_at_its_line_and_only_with_direct_forwarding() {
    let cluster = |more| vec![VIP, NODES, SECRET, more];
    for (settings, line, words) in [
        (cluster("timeouts: {idle: 1h}"), 2, "`timeouts.idle`"),
        (
            cluster("backends: [{name: a, address: 192.0.2.11, maxConnections: 9}]"),
            2,
            "the `maxConnections` of backend a",
        ),
        (vec![NODES, SECRET], 2, "there is no `vip`"),
        (vec![VIP, NODES], 2, "needs the peer channel"),
        (
            cluster("backends: [{address: 192.0.2.11}, {name: far, address: 192.0.2.21}]"),
            6,
            "backend far is not at the address of a node",
        ),
        (
            cluster("backends: [{address: 192.0.2.12}, {name: b, address: '192.0.2.12:7443'}]"),
            6,
            "backend b shares node cp2 with another",
        ),
        (
            vec![
                "vip: [192.0.2.100, '2001:db8::100']",
                "nodes:\n- {name: cp1, address: 192.0.2.11, secondaryAddress: '2001:db8::11'}",
                "- {name: cp2, address: 192.0.2.12}",
                SECRET,
            ],
            6,
            "node cp2 has no IPv6 address, so clients of the VIP 2001:db8::100 take the relay",
        ),
    ] {
        let direct = check(file("direct", &settings));
        let said = &direct.stderr;
        assert_eq!(direct.code, Some(0), "{said}");
        assert_eq!(direct.json()["forwarding"], "direct");
        assert_eq!(said.matches("warning: ").count(), 1, "{said}");
        assert!(said.contains(words), "{said}");
        assert!(said.contains(&format!("config.yaml:{line}:")), "{said}");
        assert_eq!(check(file("relay", &settings)).stderr, "");
    }
}

#[test]
fn limits_of_the_relay_host_names_and_secondary_addresses_are_no_obstacle() {
    let settings = [
        "vip: [192.0.2.100, '2001:db8::100']",
        "nodes: [{name: cp1, address: 192.0.2.11, secondaryAddress: '2001:db8::11'}]",
        "backends: [{address: '[2001:db8::11]:6443'}, {address: cp2.example.org}]",
        "maxConnections: 100\nretries: 0",
        SECRET,
    ];
    let checked = check(file("direct", &settings));
    assert_eq!((checked.code, &*checked.stderr), (Some(0), ""));
}

#[test]
fn the_summary_names_the_path_where_direct_forwarding_is_asked_for() {
    for (forwarding, idle, ending) in [
        ("relay", "never", "backends: 2\n"),
        ("direct", "never", ", forwarding: direct\n"),
        (
            "direct",
            "1h",
            ", forwarding: relay, which a setting forces\n",
        ),
    ] {
        let config = tempfile::NamedTempFile::new().unwrap();
        let idle = format!("timeouts: {{idle: {idle}}}");
        std::fs::write(&config, file(forwarding, &[VIP, NODES, SECRET, &idle])).unwrap();
        let mut command = Command::new(BINARY);
        command.args(["check", "--config"]).arg(config.path());
        let checked = Checked::from(command.output().unwrap());
        assert!(checked.stdout.ends_with(ending), "{}", checked.stdout);
    }
}
