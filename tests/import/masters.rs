//! Which hosts become `nodes`, from one master's files or from all.

use kubeha_lb::import::{Options, from_keepalived};

use super::support::{Checked, import_all, sample, with_nodes};

const RANKED: &str = "{vrrp: {priority: 150}, nodes: [{address: 192.0.2.11, priority: null}, \
                      {address: 192.0.2.12, priority: 100}, {address: 192.0.2.13, priority: 50}]}";

fn keepalived(priority: u8, lines: &str) -> String {
    format!(
        "vrrp_instance A {{\nvirtual_router_id 5\npriority {priority}\n{lines}\n\
         virtual_ipaddress {{ 192.0.2.100 }}\n}}"
    )
}

#[test]
fn each_file_is_tied_to_the_peer_that_it_leaves_out() {
    let files = [
        (
            "x",
            keepalived(150, "unicast_peer { 192.0.2.12 192.0.2.13 }"),
        ),
        (
            "y",
            keepalived(50, "unicast_peer { 192.0.2.11 192.0.2.12 }"),
        ),
        (
            "z",
            keepalived(100, "unicast_peer { 192.0.2.11 192.0.2.13 }"),
        ),
    ];
    import_all(&files, &Options::default()).has(RANKED);
}

#[test]
fn multicast_files_are_tied_to_nodes_by_folder_or_else_by_order() {
    let nodes = with_nodes(&["cp1=192.0.2.11", "cp2=192.0.2.12", "cp3=192.0.2.13"]);
    let files = |names: [&'static str; 3], priorities: [u8; 3]| {
        [0, 1, 2].map(|index| (names[index], keepalived(priorities[index], "")))
    };
    let filed = files(["cp1/k.conf", "cp3/k.conf", "cp2/k.conf"], [150, 50, 100]);
    import_all(&filed, &nodes)
        .has(RANKED)
        .never_mentions("position");
    let ordered = files(["x", "y", "z"], [150, 100, 50]);
    import_all(&ordered, &nodes)
        .has(RANKED)
        .warns(1, &["same position"]);
}

#[test]
fn multicast_without_a_known_host_lists_no_nodes_rather_than_some() {
    let files = [
        ("h", sample("haproxy.cfg")),
        ("x", keepalived(150, "mcast_src_ip 192.0.2.2")),
        ("y", keepalived(100, "")),
    ];
    import_all(&files, &Options::default())
        .has("{nodes: [], vrrp: {multicast: true}}")
        .warns(1, &["priority", "is lost", "--node"]);
}

#[test]
fn the_one_apiserver_that_is_no_peer_is_this_host() {
    let files = [
        ("h", sample("haproxy.cfg")),
        (
            "k",
            keepalived(100, "unicast_peer { 192.0.2.12 192.0.2.13 }"),
        ),
    ];
    import_all(&files, &Options::default())
        .has("nodes: [{name: cp1}, {name: cp2}, {name: cp3}]")
        .warns(1, &["192.0.2.11", "--node"]);
}

#[test]
fn a_peer_that_the_flags_leave_out_is_named() {
    let files = [("k", sample("keepalived.conf"))];
    import_all(&files, &with_nodes(&["a=192.0.2.11", "b=192.0.2.12"])).warns(13, &["192.0.2.13"]);
}

#[test]
fn copies_that_agree_say_things_once_and_those_that_differ_are_named() {
    let haproxy = sample("haproxy.cfg");
    let one = import_all(&[("a", &haproxy)], &Options::default());
    let same = import_all(&[("a", &haproxy), ("b", &haproxy)], &Options::default());
    assert_eq!(same.warnings.len(), one.warnings.len());

    let changed = haproxy.replace("retries 3", "retries 5");
    import_all(&[("a", &haproxy), ("b", &changed)], &Options::default())
        .has("retries: 3")
        .warns(22, &["differs", "retries"]);
    let other_id = keepalived(1, "").replace("id 5", "id 6");
    import_all(
        &[("a", haproxy), ("x", keepalived(1, "")), ("y", other_id)],
        &Options::default(),
    )
    .warns(1, &["differs", "vrrp.routerId"]);
}

#[test]
fn one_haproxy_may_be_spread_over_several_files() {
    let haproxy = sample("haproxy.cfg");
    let (front, back) = haproxy.split_at(haproxy.find("backend masters\n  balance").unwrap());
    import_all(&[("a", front), ("b", back)], &Options::default())
        .has("{port: 8443, backends: [{}, {}, {}], timeouts: {connect: 10s}}");
}

#[test]
fn an_earlier_config_lends_its_secret() {
    let mut files = vec![
        ("h", sample("haproxy.cfg")),
        ("k", sample("keepalived.conf")),
    ];
    let first = import_all(&files, &Options::default()).config;
    assert_ne!(
        import_all(&files, &Options::default()).config.secret,
        first.secret
    );
    files.push(("config.yaml", first.to_yaml()));
    assert_eq!(import_all(&files, &Options::default()).config, first);
}

#[test]
fn a_source_address_alone_makes_a_config_with_a_warning() {
    import_all(
        &[("k", keepalived(100, "mcast_src_ip 192.0.2.11"))],
        &Options::default(),
    )
    .has("nodes: [{address: 192.0.2.11}]")
    .warns(1, &["any other host will be ignored", "--node"]);
}

#[test]
fn a_backups_priority_is_kept_and_given_to_the_masters_without_a_file() {
    let nodes = with_nodes(&["cp1=192.0.2.11", "cp2=192.0.2.12", "cp3=192.0.2.13"]);
    // The second file may be a copy that still has the first one's name in it.
    for head in ["", "global_defs {\nrouter_id cp1\n}\n"] {
        let file = |priority| format!("{head}{}", keepalived(priority, ""));
        import_all(&[("master", file(150)), ("backup", file(90))], &nodes)
            .has("{vrrp: {priority: 150}, nodes: [{priority: null}, {priority: 90}, {priority: 90}]}")
            .never_mentions("is lost");
    }
    let files = [
        ("cp3.conf", keepalived(90, "")),
        ("cp2.conf", keepalived(150, "")),
    ];
    import_all(&files, &nodes).has(
        "{vrrp: {priority: 90}, nodes: [{priority: null}, {priority: 150}, {priority: null}]}",
    );
}

#[test]
fn a_multicast_file_alone_needs_the_nodes_named() {
    let refusal = from_keepalived(&keepalived(100, ""), &Options::default()).unwrap_err();
    assert!(
        refusal.error.fix.contains("--node NAME=ADDRESS"),
        "{refusal}"
    );
}
