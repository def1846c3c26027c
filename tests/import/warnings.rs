//! Nothing changes in silence, nothing is said twice, and what breaks a migration comes first.

use kubeha_lb::import::{Imported, Options, from_haproxy, from_keepalived};

use super::support::{Checked, import_all, sample, with_nodes};

#[track_caller]
fn haproxy(text: &str) -> Imported {
    from_haproxy(text, &Options::default()).unwrap()
}

/// `globals` is line 2, and `lines` start at line 5.
#[track_caller]
fn keepalived(globals: &str, lines: &str, vip: &str) -> Imported {
    let text = format!(
        "global_defs {{\n{globals}\n}}\nvrrp_instance A {{\n{lines}\nvirtual_router_id 5\n\
         virtual_ipaddress {{ {vip} }}\n}}"
    );
    let node = if vip.contains(':') {
        "a=2001:db8::11"
    } else {
        "a=192.0.2.11"
    };
    from_keepalived(&text, &with_nodes(&[node])).unwrap()
}

#[test]
fn a_check_timeout_longer_than_the_interval_is_named_where_it_counted() {
    let file = |limit: &str, parameters: &str| {
        haproxy(&format!(
            "listen api\nbind :8443\ntimeout check {limit}\nserver a 192.0.2.11:6443 check {parameters}"
        ))
    };
    file("9s", "check-ssl").warns(3, &["timeout check", "9s", "2s"]);
    file("2s", "check-ssl").never_mentions("timeout check");
    // A TCP check ends with the connect, before that timeout starts.
    file("9s", "").never_mentions("timeout check");

    let lvs = sample("keepalived-lvs.conf");
    let slow = lvs.replace("connect_timeout 2", "connect_timeout 9");
    let import = |text: &str| from_keepalived(text, &Options::default()).unwrap();
    import(&lvs).never_mentions("connect_timeout");
    assert!(
        import(&slow)
            .warnings
            .iter()
            .any(|it| it.cause.contains("`connect_timeout` gave a check 9s"))
    );
}

#[test]
fn another_number_of_missed_advertisements_is_named_where_it_counted() {
    let (global, vip) = ("vrrp_down_timer_adverts 10", "192.0.2.100");
    keepalived(global, "", vip).warns(2, &[global, "3 missed"]);
    keepalived("", "down_timer_adverts 2", vip).warns(5, &["down_timer_adverts 2"]);
    keepalived(global, "down_timer_adverts 3", vip).never_mentions("down_timer");
    keepalived(global, "strict_mode", vip).never_mentions("down_timer");
}

#[test]
fn global_settings_with_an_effect_are_named() {
    for line in [
        "vrrp_startup_delay 9",
        "enable_snmp_vrrp",
        "startup_script /a",
        "smtp_alert",
    ] {
        keepalived(line, "", "192.0.2.100").warns(2, &[line.split(' ').next().unwrap()]);
    }
}

#[test]
fn version_2_with_an_ipv6_vip_breaks_the_migration_where_keepalived_kept_it() {
    let vip = "2001:db8::100";
    keepalived("", "version 2", vip)
        .has("vrrp: {version: 3}")
        .dangers(&["version 2"]);
    keepalived("vrrp_version 2", "", vip).dangers(&[]);
    keepalived("vrrp_strict", "version 2", vip).dangers(&[]);
}

#[test]
fn what_makes_two_holders_comes_before_the_rest() {
    for (line, word) in [
        (
            "authentication { auth_type AH auth_pass word }",
            "auth_type AH",
        ),
        (
            "authentication { auth_type PASS auth_pass ${WORD} }",
            "WORD",
        ),
        ("mcast_dst_ip 224.0.0.99", "mcast_dst_ip"),
        ("advert_int often", "often"),
        ("unicast_peer { 192.0.2.12 }", "192.0.2.12"),
    ] {
        keepalived("startup_script /a", line, "192.0.2.100").dangers(&[word]);
    }
}

#[test]
fn a_cause_is_told_once_with_all_its_places() {
    let imported = haproxy(
        "frontend api\nbind :8443\noption tcplog\ndefault_backend masters\n\
         backend masters\noption tcplog\ndefault-server check slowstart 9s maxconn 50\n\
         server a 192.0.2.11:6443\nserver b 192.0.2.12:6443\nserver c 192.0.2.13:6443",
    );
    let told = imported
        .warnings
        .iter()
        .map(|it| (it.line, it.also_at.join(" ")));
    let expected = [
        (Some(3), "haproxy.cfg:6"),
        (Some(8), "haproxy.cfg:9 haproxy.cfg:10"),
        (None, ""),
    ];
    assert_eq!(
        Vec::from_iter(told),
        expected.map(|(line, also)| (line, also.to_owned()))
    );
}

#[test]
fn a_sync_group_of_one_loses_nothing() {
    let file = |members: &str| {
        let text = format!(
            "vrrp_sync_group G {{ group {{ {members} }} }}\n{}",
            sample("keepalived.conf")
        );
        from_keepalived(&text, &Options::default()).unwrap()
    };
    file("API").never_mentions("moves alone");
    file("API WEB").warns(1, &["moves alone"]);
}

#[test]
fn users_of_lvs_hear_that_the_relay_hides_clients() {
    let without_kind = sample("keepalived-lvs.conf").replace("lb_kind NAT", "");
    let imported = from_keepalived(&without_kind, &Options::default()).unwrap();
    assert!(
        imported
            .warnings
            .iter()
            .any(|it| it.cause.contains("the relay hides"))
    );
}

#[test]
fn direct_forwarding_is_advised_with_what_it_needs() {
    let advice = |names: &[&'static str], options: &Options| {
        let files = Vec::from_iter(names.iter().map(|name| (*name, sample(name))));
        let all = import_all(&files, options).after_migration;
        all.into_iter()
            .find(|it| it.setting == "forwarding")
            .map(|it| it.change)
    };
    let (none, apart) = (Options::default(), with_nodes(&["lb=192.0.2.5"]));
    let stacked = advice(&["haproxy.cfg", "keepalived.conf"], &none).unwrap();
    assert!(stacked.starts_with("set it to `direct` where"));
    assert!(
        advice(&["keepalived-lvs.conf"], &none)
            .unwrap()
            .contains("list the `nodes`")
    );
    assert!(
        advice(&["keepalived-lvs.conf"], &apart)
            .unwrap()
            .contains("if you move")
    );
    assert_eq!(advice(&["haproxy.cfg"], &none), None);
}
