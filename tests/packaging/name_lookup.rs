//! A static binary must not load the host's NSS modules, which were built for another glibc.

use lab::Cluster;

#[test]
fn a_command_resolves_names_without_the_modules_that_the_host_lists() {
    let settings = "{vip: null, backends: [{name: api, address: api.example.org}]}";
    let cluster = Cluster::builder(1).yaml(settings).build();
    let (node, scratch) = (&cluster.nodes[0], cluster.lab.scratch());
    scratch.write("nsswitch.conf", "hosts: foreign files\n");
    scratch.write("hosts", "192.0.2.11 api.example.org\n");
    let script = r#"for file in nsswitch.conf hosts; do mount --bind $file /etc/$file; done
        exec strace --follow-forks --output trace --trace %file,connect "$@" preflight"#;
    let mut command = node.host.command("unshare");
    command.current_dir(scratch.path());
    command.args(["--mount", "sh", "-ec", script, "sh"]);
    lab::run(
        command
            .arg(lab::binary())
            .arg("--config")
            .arg(node.config_path()),
    );

    let trace = std::fs::read_to_string(scratch.path().join("trace")).unwrap();
    assert!(
        trace.contains(r#"htons(6443), sin_addr=inet_addr("192.0.2.11")"#),
        "{trace}"
    );
    assert!(!trace.contains("libnss_foreign"), "{trace}");
}
