//! The cloud-init example. tests/cluster runs its commands on a real node.

use std::process::Command;

use lab::Lab;

use super::files::in_checkout;

#[test]
fn cloud_init_accepts_the_example_and_kubeha_lb_its_config() {
    let host = Lab::new().unplugged_host("workstation", 11);
    let unpacked = in_checkout("target/cloud-init");
    assert!(
        unpacked.exists(),
        "this test needs cloud-init; scripts/test fetches it"
    );
    let validate = |text: &str| {
        let mut command = host.command(unpacked.join("usr/bin/cloud-init"));
        command.env("PYTHONPATH", unpacked.join("usr/lib/python3/dist-packages"));
        command.env("PYTHONDONTWRITEBYTECODE", "1");
        let file = host.lab().scratch().write("user-data", text);
        lab::run(command.args(["schema", "--config-file"]).arg(file))
    };
    let example = include_str!("../../deploy/cloud-init.yaml");
    validate(example).success();
    assert!(!validate(&example.replace("permissions:", "mode:")).succeeded());

    let example: serde_json::Value = kubeha_lb::yaml::parse_typed(example).unwrap();
    let config = example["write_files"][0]["content"].as_str().unwrap();
    let config = host.lab().scratch().write("config.yaml", config);
    lab::run(
        Command::new(lab::binary())
            .args(["check", "--config"])
            .arg(config),
    )
    .success();
}

#[test]
fn the_example_takes_a_signed_url_and_waits_for_the_package_manager() {
    let scratch = lab::Scratch::new();
    let example = include_str!("../../deploy/cloud-init.yaml");
    let example: serde_json::Value = kubeha_lb::yaml::parse_typed(example).unwrap();
    let settings = example["write_files"][1]["content"].as_str().unwrap();
    let settings = settings
        .replace("url='", "url='file:///a.rpm?expires=1&signature=2")
        .replace("sha256='", "sha256='0");
    scratch.write("package.env", settings);
    let stand_ins = r#"curl() { echo "$@"; }; sha256sum() { cat; }; sleep() { unlocked=1; }
        rpm() { [ "$unlocked" ] && echo installed; }; dpkg() { exit 1; }"#;
    let script = example["runcmd"][0][2].as_str().unwrap();
    let script = script
        .replace("/etc/kubeha-lb/", "./")
        .replace("/usr/bin/kubeha-lb", "echo ran");
    let mut shell = Command::new("sh");
    shell.current_dir(scratch.path());
    let output = lab::run(shell.args(["-ec", &format!("{stand_ins}\n{script}")])).success();
    assert!(output.contains("&signature=2\n"), "{output}");
    assert!(output.ends_with("installed\nran install\n"), "{output}");
}
