//! `notify.command`.

use std::fs;
use std::path::Path;

use kubeha_lb::model::AlarmKind;
use lab::{Cluster, VIP, eventually, wait_for};
use serde_json::json;

use super::support::*;

#[test]
fn it_runs_on_each_change_of_role_in_order_and_through_no_shell() {
    let cluster = Cluster::builder(2).build();
    let scratch = cluster.lab.scratch();
    let script = scratch.script(
        "notify",
        "#!/bin/sh\necho \"$KUBEHA_ROLE $KUBEHA_NODE $KUBEHA_VIP $KUBEHA_INTERFACE $2\" >>\"$1\"\n",
    );
    let (record, literal) = (scratch.write("record", ""), "$HOME; two words *");
    let node = &cluster.nodes[0];
    node.merge_config(json!({"notify": {"command": [script, record, literal]}}));
    let lines = || fs::read_to_string(&record).unwrap();
    let line = |role: &str| format!("{role} cp1 {VIP} eth0 {literal}\n");
    let mut expected = String::new();
    let mut is_told = |role: &str| {
        expected += &line(role);
        eventually(&format!("it is told {role}"), || {
            lines().ends_with(&expected)
        });
    };

    start_with_holder(&cluster, 0);
    is_told("holder");
    node.cli(&["step-down"]).success();
    is_told("backup");
    node.host.link_down();
    is_told("fault");
    node.host.link_up();
    is_told("backup");
    assert_eq!(vip_status(node).notify_failures, 0);

    cluster.settle();
    cluster.nodes[1]
        .cli(&["step-down", "--to", "cp1"])
        .success();
    is_told("holder");
    assert!(node.process().stop().success());
    assert!(
        !lines().ends_with(&line("holder")),
        "a stopping holder must say so"
    );
}

#[test]
fn a_failure_is_reported_and_blocks_nothing() {
    for (program, cause) in [("/bin/false", "1"), ("/no/such/program", "No such file")] {
        let cluster = Cluster::builder(1)
            .yaml(&format!("notify: {{command: [{program}]}}"))
            .start();
        let node = &cluster.nodes[0];
        let message = wait_for_alarm(node, AlarmKind::NotifyFailed);
        assert!(
            message.contains(program) && message.contains(cause),
            "{message}"
        );
        assert!(vip_status(node).notify_failures > 0);
        node.process().wait_for_output(program);
        serves(&cluster);
    }
}

#[test]
fn a_command_that_hangs_delays_no_takeover() {
    let cluster = Cluster::builder(2)
        .yaml("notify: {command: [/bin/sleep, '600'], timeout: 5m}")
        .start();
    let holder = cluster.holder();
    cluster.nodes[holder].cli(&["step-down"]).success();
    becomes_sole_holder(&cluster, 1 - holder);
    serves(&cluster);
}

#[test]
fn a_command_that_hangs_is_killed_at_its_time_limit() {
    let cluster = Cluster::builder(1).build();
    let (scratch, node) = (cluster.lab.scratch(), &cluster.nodes[0]);
    let script = scratch.script("hang", "#!/bin/sh\necho $$ >>\"$1\"\nexec sleep 600\n");
    let pids = scratch.write("pids", "");
    node.merge_config(json!({"notify": {"command": [script, pids], "timeout": "1s"}}));
    node.start();

    let first = || {
        Some(
            fs::read_to_string(&pids)
                .ok()?
                .split_once('\n')?
                .0
                .to_owned(),
        )
    };
    let process = Path::new("/proc").join(wait_for("it starts", first));
    assert!(wait_for_alarm(node, AlarmKind::NotifyFailed).contains("1s"));
    eventually("it is gone", || !process.exists());
}
