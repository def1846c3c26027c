//! Plans for the versions and the cases that tests/cluster can't run.

use super::workspace::{THREE_NODES, Workspace, assert_has};

#[track_caller]
fn assert_in_order(text: &str, parts: &[&str]) {
    let mut rest = text;
    for part in parts {
        let found = rest.split_once(part);
        rest = found
            .unwrap_or_else(|| panic!("{part:?} is missing or early in:\n{text}"))
            .1;
    }
}

fn plan(options: &str) -> String {
    Workspace::with("")
        .run(&format!("plan --kubernetes-version {options}"))
        .success()
}

#[test]
fn on_1_11_keys_are_copied_and_each_etcd_member_is_added_before_it_starts() {
    assert_in_order(
        &plan("1.11.0"),
        &[
            "kubeha-lb install",
            "kubeadm init --config",
            "kubectl apply",
            "pki/ca.key",
            "pki/sa.key",
            "pki/front-proxy-ca.key",
            "pki/etcd/ca.key",
            "admin.conf | ssh root@192.0.2.12",
            "On cp2",
            "alpha phase certs all",
            "--endpoints https://192.0.2.11:2379 member add cp2 https://192.0.2.12:2380",
            "alpha phase etcd local",
            "alpha phase mark-master",
            "member add cp3",
            "On each worker",
        ],
    );
}

#[test]
fn keys_are_uploaded_from_1_15_and_copied_before() {
    let (before, after) = (plan("1.14.5"), plan("1.15.0"));
    let ignored =
        "kubeadm-cp2.yaml --ignore-preflight-errors=DirAvailable--etc-kubernetes-manifests";
    assert_has(&before, &["pki/sa.key", ignored]);
    assert!(!before.contains("upload-certs"), "{before}");
    assert!(
        after.contains("upload-certs") && !after.contains("sa.key"),
        "{after}"
    );
}

#[test]
fn the_way_back_from_a_reset_is_given_but_cannot_be_run_by_pasting() {
    assert_in_order(
        &plan("1.34.0"),
        &["\n#     kubeadm reset", "\n#     kubeha-lb install"],
    );
}

#[test]
fn an_old_apiserver_is_restarted_to_read_its_new_certificate() {
    assert_in_order(
        &plan("1.16.0 --existing"),
        &[
            "certs apiserver",
            "mv manifests/kube-apiserver.yaml",
            "kubelet.conf",
        ],
    );
    assert!(!plan("1.18.0 --existing").contains("mv manifests"));
    let refusal = Workspace::with("").refusal("plan --existing --kubernetes-version 1.12.1");
    assert_has(&refusal, &["upgrade to 1.13"]);
}

#[test]
fn every_versions_plan_is_valid_shell() {
    let workspace = Workspace::of(&THREE_NODES.replace("192.0.2.", "2001:db8::"));
    for minor in [11, 12, 13, 15, 17, 22, 31, 34] {
        for existing in ["", "--existing"]
            .into_iter()
            .take(if minor < 13 { 1 } else { 2 })
        {
            let plan = workspace.run(&format!("plan --kubernetes-version 1.{minor} {existing}"));
            lab::run(workspace.command("sh").args(["-n", "-c", &plan.success()])).success();
        }
    }
}

#[test]
fn a_replacement_leaves_before_its_successor_joins_and_a_dead_one_runs_nothing() {
    for (options, leaver) in [("--replace cp1", "cp1"), ("--remove CP9 --add cp1", "cp9")] {
        let parts = [
            "1. On cp2",
            "--endpoints https://192.0.2.12:2379,https://192.0.2.13:2379 endpoint health",
            &format!("2. On {leaver}"),
            "kubeha-lb uninstall\nkubeadm reset",
            "member remove",
            "4. On cp2, cp3",
            "5. On cp1",
            "--node cp1 --role join",
            "kubeadm join",
        ];
        assert_in_order(&plan(&format!("1.34.0 {options}")), &parts);
    }
    let dead =
        Workspace::with("").json("plan --kubernetes-version 1.34 --remove cp9 --dead --node cp3");
    let steps = dead["steps"].as_array().unwrap().iter();
    let nodes: Vec<String> = steps.map(|step| step["nodes"].to_string()).collect();
    assert_eq!(
        nodes,
        [r#"["cp3"]"#, r#"["cp3"]"#, r#"["cp1","cp2","cp3"]"#]
    );
}

#[test]
fn a_dead_master_is_found_in_etcd_once_its_node_is_deleted() {
    let workspace = Workspace::with("");
    let kubectl = r#"kubectl() { case "$*" in
        "get node"*) return 1 ;;
        *"member list") echo "1f, started, cp9, https://192.0.2.19:2380" ;;
    esac; }"#;
    for (options, passes) in [("cp9 --dead", true), ("cp --dead", false), ("cp9", false)] {
        let plan = workspace.json(&format!(
            "plan --kubernetes-version 1.34 --remove {options}"
        ));
        let commands = plan["steps"][0]["commands"].as_array().unwrap().iter();
        let commands = Vec::from_iter(commands.filter_map(|it| it.as_str())).join("\n");
        let script = format!("{kubectl}\n{commands}");
        let output = lab::run(workspace.command("sh").args(["-ec", &script]));
        assert_eq!(output.succeeded(), passes, "{options}: {output:#?}");
    }
}

#[test]
fn an_addition_leaves_the_running_masters_kubeadm_config_alone() {
    let plan = plan("1.34.0 --add cp3");
    assert!(!plan.contains("kubeadm-cp1.yaml"), "{plan}");
    let file = "/etc/kubernetes/kubeadm-upload-certs.yaml";
    let written = format!("--node cp1 --role init >{file}");
    assert_in_order(&plan, &[&written, &format!("--config {file}")]);
}

#[test]
fn one_of_two_masters_leaves_etcd_before_it_is_reset() {
    let workspace =
        Workspace::of(&THREE_NODES.replace("  - {name: cp3, address: 192.0.2.13}\n", ""));
    let plan = workspace.run("plan --kubernetes-version 1.34 --replace cp2");
    assert_in_order(
        &plan.success(),
        &["member remove", "On cp2", "\nkubeadm reset"],
    );
}

#[test]
fn a_removal_follows_the_configs_etcd_and_backends() {
    let removal = |settings: &str| {
        let workspace = Workspace::with(&format!("secret: 0123456789abcdef\n{settings}"));
        workspace
            .run("plan --kubernetes-version 1.34 --remove cp9")
            .success()
    };
    assert_has(&removal(""), &["drain --wait -- cp9", "etcdctl"]);
    assert!(!removal("kubeadm: {etcd: {external: {endpoints: 'https://a'}}}").contains("etcdctl"));
    assert_has(
        &removal("backends: [{address: 192.0.2.11}]"),
        &["set BACKEND", "${BACKEND:?}"],
    );
}

#[test]
fn a_change_that_cannot_work_is_refused() {
    let two_nodes = THREE_NODES.replace("  - {name: cp3, address: 192.0.2.13}\n", "");
    let no_vip = THREE_NODES.replace("vip: 192.0.2.100\n", "");
    let one_port = format!("{no_vip}listenAddress: 127.0.0.1\nport: 6443");
    for (config, options, cause) in [
        (THREE_NODES, "1.34 --remove cp3", "still lists cp3"),
        (THREE_NODES, "1.34 --add cp4", "no master is named cp4"),
        (
            THREE_NODES,
            "1.34 --add cp3 --node cp3",
            "the master that joins",
        ),
        (THREE_NODES, "1.34 --remove a;b", "can't name a node"),
        (THREE_NODES, "1.17 --add cp3", "needs Kubernetes 1.18"),
        (&two_nodes, "1.34 --replace cp2 --dead", "no majority"),
        (&no_vip, "1.34 --add cp3", "one master's address"),
        (&one_port, "1.34", "set `port` to another"),
    ] {
        let refusal =
            Workspace::of(config).refusal(&format!("plan --kubernetes-version {options}"));
        assert_has(&refusal, &[cause]);
    }
}

#[test]
fn with_local_balancers_the_workers_follow_each_change() {
    let workspace =
        Workspace::of(&THREE_NODES.replace("vip: 192.0.2.100", "listenAddress: 127.0.0.1"));
    let plan = |options| {
        workspace
            .run(&format!("plan --kubernetes-version 1.34 {options}"))
            .success()
    };
    assert_in_order(
        &plan("--existing"),
        &[
            "On each worker",
            "kubeha-lb install",
            "configmap kube-proxy",
            "kubelet.conf",
        ],
    );
    assert_in_order(
        &plan("--replace cp1"),
        &[
            "kubeadm reset --force\nkubeha-lb uninstall",
            "On cp2, cp3, each worker",
            "kubeha-lb run",
        ],
    );
}

#[test]
fn the_patches_reach_a_node_under_any_name_unless_it_has_its_own() {
    let workspace = Workspace::with("");
    let scratch = workspace.host.lab().scratch();
    let directory = workspace.directory().join("it's $(touch ran) *");
    let quoted = serde_json::to_string(&directory).unwrap();
    workspace.write(
        "config.yaml",
        format!("{THREE_NODES}kubeadm: {{patchesDirectory: {quoted}}}"),
    );
    let plan = workspace.json("plan --kubernetes-version 1.34 --add cp3");
    let commands = plan["steps"][2]["commands"].as_array().unwrap();
    let send = commands.last().unwrap().as_str().unwrap();
    // It keeps what ssh would carry, to be run once this directory stands for the other node's.
    scratch.script(
        "bin/ssh",
        "#!/bin/sh\nshift; printf %s \"$*\" >command; cat >input",
    );
    let shell = |script: &str| lab::run(workspace.command("sh").args(["-ec", script])).success();
    let patch = workspace.write("it's $(touch ran) */etcd.yaml", "the first master's");
    shell(&format!("PATH=bin:$PATH; {send}"));

    std::fs::write(&patch, "its own").unwrap();
    shell("sh command <input");
    assert_eq!(std::fs::read_to_string(&patch).unwrap(), "its own");
    std::fs::remove_dir_all(&directory).unwrap();
    shell("sh command <input");
    assert_eq!(
        std::fs::read_to_string(&patch).unwrap(),
        "the first master's"
    );
    assert!(!workspace.directory().join("ran").exists());
}

#[test]
fn users_text_reaches_each_program_as_one_word() {
    let nasty = "it's $(touch ran) `touch ran` ;&\n*";
    let quoted = serde_json::to_string(&format!("/{nasty}")).unwrap();
    let workspace = Workspace::with("");
    workspace.write(
        nasty,
        format!(
            "{THREE_NODES}kubeadm:
  criSocket: {quoted}
  ignorePreflightErrors: {quoted}
  etcd: {{external: {{endpoints: 'https://a', caFile: {quoted}}}}}"
        ),
    );
    let mut command = workspace.command(lab::binary());
    command.args([
        "plan",
        "--kubernetes-version=1.14",
        "--output=json",
        "--config",
        nasty,
    ]);
    let plan: serde_json::Value = serde_json::from_str(&lab::run(&mut command).success()).unwrap();
    let steps = ["steps", "recovery"]
        .iter()
        .flat_map(|part| plan[part].as_array().unwrap());
    let commands = steps.flat_map(|step| step["commands"].as_array().unwrap());
    let commands = commands
        .filter_map(|command| command.as_str())
        .filter(|command| command.contains("touch"));

    let scratch = workspace.host.lab().scratch();
    for program in ["kubeha-lb", "kubeadm", "tar", "ssh"] {
        scratch.script(
            &format!("bin/{program}"),
            "#!/bin/sh\nprintf '<%s>' \"$@\" >&2\n",
        );
    }
    let mut programs = Vec::new();
    for command in commands {
        let mut shell = workspace.command("sh");
        let output = lab::run(shell.env("PATH", "bin").args(["-c", command]));
        assert!(
            output.succeeded() && output.stderr.contains(nasty),
            "{output:#?}"
        );
        programs.push(command.split(' ').take(2).collect::<Vec<_>>().join(" "));
    }
    assert_has(
        &programs.join(","),
        &[
            "kubeha-lb install",
            "kubeadm init",
            "tar -C",
            "kubeadm join",
            "kubeadm reset",
        ],
    );
}
