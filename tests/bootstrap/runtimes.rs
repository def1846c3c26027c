//! `install` on a host of its own. Scripts stand for Docker and podman, which need a daemon or
//! cgroups; tests/cluster has the real containerd.

use lab::Output;

use super::workspace::{THREE_NODES, Workspace, assert_has};

/// Runs `script` where /etc, /run, /var/lib and /usr/local/bin are directories of the workspace,
/// and `PATH` starts with its `bin`.
pub fn on_own_host(workspace: &Workspace, script: &str) -> Output {
    let mounts = r#"for d in /etc /run /var/lib /usr/local/bin; do mkdir -p node$d; mount --bind node$d $d; done
        mkdir -p bin; ln -sf "$0" bin/kubeha-lb; PATH=$PWD/bin:$PATH"#;
    let mut command = workspace.command("unshare");
    command.args(["--mount", "sh", "-ec", &format!("{mounts}\n{script}")]);
    lab::run(command.arg(lab::binary()))
}

fn host_with(client: &str, script: &str) -> Workspace {
    let workspace = Workspace::with("");
    workspace.host.create_link();
    let scratch = workspace.host.lab().scratch();
    scratch.script(&format!("bin/{client}"), &format!("#!/bin/sh\n{script}\n"));
    workspace
}

#[test]
fn the_running_runtime_gets_the_image_once_and_before_the_manifest_exists() {
    for (client, socket) in [("docker", "docker.sock"), ("podman", "crio/crio.sock")] {
        let workspace = host_with(
            client,
            r#"case $1 in
                images) [ ! -e loaded ] || echo 0123456789ab ;;
                load) [ ! -e /etc/kubernetes/manifests/kubeha-lb.yaml ] && tar -tf "$3" >loaded ;;
            esac"#,
        );
        workspace.write(&format!("node/run/{socket}"), "");
        let output = on_own_host(&workspace, "kubeha-lb install; kubeha-lb install").success();
        assert_has(
            &output,
            &[
                "created localhost/kubeha-lb:",
                "\nchanged\n",
                "\nnothing to do\n",
            ],
        );
        assert_has(&workspace.read("loaded"), &["manifest.json"]);
    }
}

#[test]
fn a_runtime_that_fails_or_is_absent_leaves_no_file() {
    let workspace = host_with(
        "docker",
        r#"[ "$1" = images ] || { echo "disk full" >&2; exit 1; }"#,
    );
    assert_has(
        &on_own_host(&workspace, "kubeha-lb install").stderr,
        &["no container runtime", "--image"],
    );
    workspace.write("node/run/docker.sock", "");
    assert_has(
        &on_own_host(&workspace, "kubeha-lb install").stderr,
        &["`docker load", "disk full"],
    );
    assert_eq!(super::install::files(&workspace), "run/docker.sock 600\n");
}

#[test]
fn a_host_that_is_not_in_the_config_is_refused() {
    let output = on_own_host(&Workspace::with(""), "kubeha-lb install");
    assert_has(&output.stderr, &["none of the addresses in `nodes`"]);
}

#[test]
fn a_first_install_refuses_what_cannot_start() {
    let workspace = host_with("docker", "");
    workspace.write("config.yaml", format!("{THREE_NODES}interface: eth1"));
    let output = on_own_host(&workspace, "kubeha-lb install");
    assert_has(&output.stderr, &["no interface named `eth1`", "eth0"]);
    assert_eq!(super::install::files(&workspace), "");
}

#[test]
fn cri_o_gets_the_image_again_whenever_it_starts() {
    let workspace = host_with("podman", r#"echo "$@" >>podman.log"#);
    workspace.write("node/run/crio/crio.sock", "");
    let drop_in = "/etc/systemd/system/crio.service.d/kubeha-lb.conf";
    let script = format!(
        "kubeha-lb install; rm podman.log; $(sed -n 's/^ExecStartPost=-//p' {drop_in})
         cp {drop_in} drop-in; kubeha-lb uninstall; [ ! -e {drop_in} ]"
    );
    on_own_host(&workspace, &script).success();
    assert_eq!(
        workspace.read("podman.log"),
        "load --quiet --input /var/lib/kubeha-lb/image.tar\n"
    );
    let unit = format!(
        "[Service]\nType=notify\nExecStart=/bin/true\n{}",
        workspace.read("drop-in")
    );
    let mut verify = workspace.command("systemd-analyze");
    let output = lab::run(
        verify
            .arg("verify")
            .arg(workspace.write("crio.service", unit)),
    );
    assert!(
        output.succeeded() && !output.stderr.contains("crio.service"),
        "{output:#?}"
    );
}

#[test]
fn a_packaged_program_leaves_no_copy_to_hide_its_next_version() {
    let workspace = host_with("docker", "");
    workspace.write("node/run/docker.sock", "");
    let script = r#"mkdir upper; cp "$0" upper/kubeha-lb
        mount -t overlay -o "lowerdir=$PWD/upper:/usr/bin" overlay /usr/bin
        /usr/bin/kubeha-lb install; [ ! -e /usr/local/bin/kubeha-lb ]
        "$0" install; [ ! -L /usr/local/bin/kubeha-lb ]
        /usr/bin/kubeha-lb install; readlink /usr/local/bin/kubeha-lb"#;
    assert!(
        on_own_host(&workspace, script)
            .success()
            .ends_with("\n/usr/bin/kubeha-lb\n")
    );
}
