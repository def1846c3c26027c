//! `install --root`, which touches only files.

use serde_json::Value as Json;

use super::workspace::{THREE_NODES, Workspace, assert_has};

const INSTALL: &str = "install --root node";

/// Each file under the root, with its mode.
pub fn files(workspace: &Workspace) -> String {
    let script = "mkdir -p node; find node -type f -printf '%P %m\\n' | LC_ALL=C sort";
    lab::run(workspace.command("sh").args(["-c", script])).success()
}

fn changes(outcome: &Json) -> Vec<&str> {
    let items = outcome["items"].as_array().unwrap().iter();
    let changed = items.filter(|item| item["action"] != "unchanged");
    let names: Vec<&str> = changed
        .filter_map(|item| item["name"].as_str()?.rsplit('/').next())
        .collect();
    assert_eq!(outcome["changed"], !names.is_empty());
    names
}

#[test]
fn it_changes_only_what_differs_and_the_manifest_last() {
    let workspace = Workspace::with("secretFile: keys/secret\n");
    workspace.write("keys/secret", "0123456789abcdefgh\n");
    let all = [
        "kubeha-lb",
        "secret",
        "config.yaml",
        "image.tar",
        "kubeha-lb.yaml",
    ];
    assert_eq!(
        changes(&workspace.json(&format!("{INSTALL} --dry-run"))),
        all
    );
    assert!(!workspace.directory().join("node").exists());

    assert_eq!(changes(&workspace.json(INSTALL)), all);
    let expected = "etc/kubeha-lb/config.yaml 600
etc/kubeha-lb/keys/secret 600
etc/kubernetes/manifests/kubeha-lb.yaml 600
usr/local/bin/kubeha-lb 755
var/lib/kubeha-lb/image.tar 644
";
    assert_eq!(files(&workspace), expected);
    let manifest = workspace.read("node/etc/kubernetes/manifests/kubeha-lb.yaml");
    assert_eq!(manifest, workspace.run("render-manifest").success());
    assert!(
        workspace
            .run(INSTALL)
            .success()
            .ends_with("\nnothing to do\n")
    );

    workspace.write(
        "config.yaml",
        workspace.read("config.yaml") + "retries: 5\n",
    );
    assert_eq!(changes(&workspace.json(INSTALL)), ["config.yaml"]);
    workspace.write(
        "config.yaml",
        workspace.read("config.yaml") + "port: 9443\n",
    );
    assert_eq!(
        changes(&workspace.json(INSTALL)),
        ["config.yaml", "kubeha-lb.yaml"]
    );
    assert_eq!(files(&workspace), expected);
}

#[test]
fn a_config_already_in_place_is_made_private() {
    let workspace = Workspace::with("");
    let path = workspace.write("node/etc/kubeha-lb/config.yaml", THREE_NODES);
    std::fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o644)).unwrap();
    let mut command = workspace.command(lab::binary());
    command
        .env_remove("KUBEHA_LB_CONFIG")
        .args(INSTALL.split(' '));
    lab::run(command.args(["--image", "registry.example.org/kubeha-lb:1"])).success();
    let files = files(&workspace);
    assert!(
        files.contains("config.yaml 600") && !files.contains("image.tar"),
        "{files}"
    );
    assert_has(
        &workspace.read("node/etc/kubernetes/manifests/kubeha-lb.yaml"),
        &["IfNotPresent"],
    );
}

#[test]
fn a_refusal_or_a_late_failure_leaves_no_file() {
    let workspace = Workspace::with("");
    for (settings, cause) in [
        ("prot: 1", "unknown key"),
        ("secretFile: absent", "cannot read"),
        ("secretFile: ../up", "another file"),
    ] {
        workspace.write("config.yaml", format!("{THREE_NODES}{settings}"));
        assert_has(&workspace.refusal(INSTALL), &[cause]);
        assert_eq!(files(&workspace), "");
    }
    workspace.write("config.yaml", THREE_NODES);
    workspace.write(
        "node/etc/kubernetes/manifests",
        "a file where the folder belongs",
    );
    assert_has(&workspace.refusal(INSTALL), &["manifests/kubeha-lb.yaml"]);
    assert_eq!(files(&workspace), "etc/kubernetes/manifests 600\n");
}

#[test]
fn the_kubelet_never_sees_another_file_than_the_whole_manifest() {
    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

    let workspace = Workspace::with("");
    let other = workspace.write("node/etc/kubernetes/manifests/kubeha-lb.yaml.bak", "");
    let watch = inotify::init(CreateFlags::NONBLOCK).unwrap();
    let flags = WatchFlags::CREATE | WatchFlags::MODIFY | WatchFlags::MOVED_TO;
    inotify::add_watch(&watch, other.parent().unwrap(), flags).unwrap();
    let output = workspace.run(INSTALL);
    assert_has(
        &output.stderr,
        &["the kubelet also loads", "kubeha-lb.yaml.bak"],
    );

    let mut buffer = [std::mem::MaybeUninit::uninit(); 4096];
    let mut events = inotify::Reader::new(&watch, &mut buffer);
    let mut visible = Vec::new();
    while let Ok(event) = events.next() {
        let name = event.file_name().unwrap().to_str().unwrap().to_owned();
        visible.extend((!name.starts_with('.')).then_some((name, event.events())));
    }
    assert_eq!(
        visible,
        [("kubeha-lb.yaml".to_owned(), ReadFlags::MOVED_TO)]
    );
}

#[test]
fn a_named_file_that_the_pod_could_not_read_draws_a_warning() {
    let workspace = Workspace::with(
        "secretFile: /etc/kubeha-lb/secret\nhealthCheck: {caFile: /etc/kubernetes/pki/ca.crt}",
    );
    let secret = workspace.write("node/etc/kubeha-lb/secret", "0123456789abcdefgh");
    std::os::unix::fs::chown(secret, Some(1000), None).unwrap();
    let warnings = workspace.run(&format!("{INSTALL} --dry-run")).stderr;
    assert_has(
        &warnings,
        &["can't read /etc/kubeha-lb/secret", "ca.crt does not exist"],
    );
}
