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
