//! Plans for the versions that tests/cluster can't run.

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
