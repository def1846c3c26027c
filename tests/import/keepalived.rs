//! keepalived.conf's grammar, defaults and overrides.

use kubeha_lb::import::{Imported, Options, from_keepalived};

use super::support::{Checked, import_folder, sample, with_nodes};

#[track_caller]
fn import(text: &str) -> Imported {
    from_keepalived(text, &with_nodes(&["cp1=192.0.2.11", "cp2=192.0.2.12"])).unwrap()
}

/// An instance in which `lines` start at line 2.
fn instance(lines: &str) -> String {
    format!(
        "vrrp_instance A {{\n{lines}\nvirtual_router_id 5\nvirtual_ipaddress {{\n192.0.2.100\n}}\n}}\n"
    )
}

#[test]
fn a_plain_file_keeps_its_behaviour() {
    from_keepalived(&sample("keepalived.conf"), &Options::default())
        .unwrap()
        .has(
            "
            vip: [192.0.2.100/24]
            interface: eth0
            port: 6443
            nodes: [{address: 192.0.2.11}, {address: 192.0.2.12}, {address: 192.0.2.13}]
            vrrp: {version: 2, routerId: 73, priority: 120, advertInterval: 2s, preempt: true,
              preemptDelay: 30s, multicast: false, password: '00417'}",
        )
        .warns(33, &["track_script", "file wasn't given", "adds 4"])
        .warns(0, &["--port"])
        .never_mentions("00417");
}

#[test]
fn a_virtual_server_becomes_the_balancer() {
    from_keepalived(&sample("keepalived-lvs.conf"), &Options::default())
        .unwrap()
        .has(
            "
            port: 6443
            nodes: []
            backends:
              - {address: '198.51.100.11:6443', weight: 250}
              - {address: '198.51.100.12:6443', weight: 125}
              - {address: '198.51.100.19:6443', backup: true}
            balance: round-robin
            sticky: {enabled: true, expire: 1m30s}
            healthCheck: {kind: https, path: /readyz, interval: 4s, timeout: 2s, rise: 1, fall: 3}
            vrrp: {multicast: true, preempt: false}",
        )
        .warns(14, &["lb_kind NAT"]);
}

#[test]
fn a_leftover_example_server_is_not_taken_for_the_apiservers() {
    let example = "virtual_server 198.51.100.7 443 {\nreal_server 198.51.100.8 443 {\n}\n}\n";
    import(&format!("{example}{}", instance("")))
        .has("{port: 6443, backends: [{name: cp1}, {name: cp2}]}")
        .warns(1, &["198.51.100.7:443", "not carried over"]);
}

#[test]
fn keepalived_defaults_and_overrides_apply() {
    let password = "authentication {\nauth_type PASS\nauth_pass";
    for (lines, expected) in [
        (
            "".into(),
            "{version: 2, priority: 100, advertInterval: 1s, preempt: true, multicast: true}",
        ),
        (
            "nopreempt\npreempt_delay 5".into(),
            "{preempt: false, preemptDelay: 0s}",
        ),
        (
            "state MASTER\npriority 9\nnopreempt".into(),
            "{preempt: true}",
        ),
        (
            "state MASTER\npriority 9\nnopreempt\nstrict_mode".into(),
            "{preempt: false}",
        ),
        ("state MASTER".into(), "{priority: 254}"),
        ("priority 7\npriority 8".into(), "{priority: 8}"),
        ("advert_int 0.2".into(), "{advertInterval: 1s}"),
        ("advert_int 2.6".into(), "{advertInterval: 3s}"),
        ("version 3".into(), "{version: 3, advertInterval: 1s}"),
        (
            "version 3\nadvert_int 0.25".into(),
            "{advertInterval: 250ms}",
        ),
        ("unicast_peer {\n}".into(), "{multicast: true}"),
        (
            format!("{password} longerthan8\n}}"),
            "{password: longerth}",
        ),
        (format!("{password} cut!here\n}}"), "{password: cut}"),
        (format!("{password} \"a #b\"\n}}"), "{password: 'a #b'}"),
        (format!("{password} a}}b\n}}"), "{password: 'a}b'}"),
        (
            format!("{password} word\n}}\nversion 3"),
            "{password: null}",
        ),
        (
            format!("{password} word\n}}\nstrict_mode on"),
            "{password: null}",
        ),
        (
            "authentication { auth_type PASS auth_pass word }".into(),
            "{password: word}",
        ),
        (
            "authentication {\nauth_pass word\n}".into(),
            "{password: null}",
        ),
    ] {
        let lines: String = lines;
        import(&instance(&lines)).has(&format!("vrrp: {expected}"));
    }
}

#[test]
fn ipv6_means_version_3() {
    let text =
        instance("unicast_peer { 2001:db8::11 2001:db8::12 }").replace("192.0.2.", "2001:db8::");
    let imported = from_keepalived(&text, &Options::default()).unwrap();
    imported.has("{vip: ['2001:db8::100'], vrrp: {version: 3}, nodes: [{}, {}]}");
}

#[test]
fn what_matters_and_is_not_carried_over_is_named_with_its_line() {
    for (line, word) in [
        ("notify_master /etc/up.sh", "notify.command"),
        ("use_vmac", "use_vmac"),
        ("virtual_routes { default via 192.0.2.1 }", "virtual_routes"),
        ("virtual_ipaddress { 192.0.2.101 label eth0:1 }", "label"),
        (
            "virtual_ipaddress_excluded { 192.0.2.101 }",
            "once keepalived is gone",
        ),
        ("authentication { auth_type AH auth_pass word }", "AH"),
        (
            "authentication { auth_type PASS auth_pass ${WORD} }",
            "--env WORD=",
        ),
        ("mcast_dst_ip 224.0.0.99", "mcast_dst_ip"),
        ("track_interface { eth7 }", "eth7"),
        ("track_script { disk_has_room }", "step-down"),
        ("interface ${LINK}", "--env LINK="),
        ("include more/*.conf", "matches no file"),
        ("priorty 5", "priorty"),
    ] {
        import(&instance(line)).warns(2, &[word]);
    }
}

#[test]
fn the_instance_that_carries_the_proxy_is_picked() {
    let other = instance("").replace(".100", ".99").replace(" A ", " KUBE ");
    let text = format!("{other}{}", sample("keepalived-lvs.conf"));
    import(&text)
        .has("vip: [192.0.2.100]")
        .warns(1, &["KUBE", "not carried over"]);

    let text = format!("{}{other}", instance(""));
    import(&text)
        .has("vip: [192.0.2.99]")
        .warns(1, &["--instance A"]);
    let options = Options {
        instance: Some("A".into()),
        ..with_nodes(&["a=192.0.2.11"])
    };
    from_keepalived(&text, &options)
        .unwrap()
        .has("vip: [192.0.2.100]");
}

#[test]
fn parameters_and_repetitions_expand() {
    import(
        "$NET=192.0.2.${LAST}\n\
         $SERVER= \\\n real_server ${NET} 6443 { \\\n weight $SHARE \\\n }\n\
         vrrp_instance A {\nvirtual_ipaddress {\n~SEQ(LAST, 100, 2, 103) $NET\n}\n}\n\
         virtual_server 192.0.2.100 8443 {\n~LST({LAST, SHARE}, {11, 2}, {12, 5}) $SERVER\n}",
    )
    .has(
        "
        vip: [192.0.2.100, 192.0.2.102]
        balance: least-connections
        backends: [{address: '192.0.2.11:6443', weight: 2}, {address: '192.0.2.12:6443', weight: 5}]",
    );
}

#[test]
fn lines_for_one_host_go_to_that_node() {
    import(&instance("@cp2 priority 140\n@^cp2 priority 60\n@cp1 interface bond0\n@cp2 interface eth0"))
        .has("{vrrp: {priority: 140}, interface: eth0, nodes: [{priority: 60, interface: bond0}, {priority: null}]}");
}

#[test]
fn includes_are_found_beside_a_copy_and_read_once() {
    let files = [
        (
            "keepalived.conf",
            "include /etc/keepalived/{conf.d,none}/*.conf".to_owned(),
        ),
        (
            "conf.d/a.conf",
            "global_defs {\nvrrp_version 3\n}".to_owned(),
        ),
        ("conf.d/b.conf", instance("include ../priority")),
        ("priority", "priority 77".to_owned()),
    ];
    for named in [1, 3] {
        let imported = import_folder(&files, named, &with_nodes(&["a=192.0.2.11"])).unwrap();
        imported
            .has("vrrp: {version: 3, priority: 77}")
            .never_mentions("differs");
    }
}

#[test]
fn a_missing_brace_is_named_and_survived() {
    import(&format!("global_defs {{\nvrrp_version 3\n{}", instance("")))
        .has("{vip: [192.0.2.100], vrrp: {version: 3}}")
        .warns(1, &["`}` is missing"]);
}
