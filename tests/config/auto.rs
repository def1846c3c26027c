//! `nodes: auto` as a setting.

use kubeha_lb::{config, yaml};

use super::support::*;

const VIP: &str = "apiVersion: kubeha-lb/v1\nvip: 192.0.2.100\n";
const SECRET: &str = "secret: 0123456789abcdefghij\n";

#[test]
fn it_is_read_as_people_type_it_and_written_back_without_members() {
    for word in ["auto", "Auto", "'AUTO'"] {
        let file = format!("{VIP}{SECRET}forwarding: direct\nnodes: {word}");
        let checked = check(&file);
        assert_eq!((checked.code, &*checked.stderr), (Some(0), ""), "{word}");
        assert_eq!(checked.json()["nodes"], "auto");

        let written = config::parse(&file, "test").unwrap().config;
        let running = written.with_members(vec!["cp1=192.0.2.11".parse().unwrap()]);
        assert_eq!(running.backends[0].address.to_string(), "192.0.2.11:6443");
        assert_eq!(running.to_yaml(), written.to_yaml());
    }
}

#[test]
fn what_it_lacks_is_named() {
    for (file, complaint) in [
        (format!("{VIP}nodes: auto"), "set `secret` or `secretFile`"),
        (
            format!("apiVersion: kubeha-lb/v1\n{SECRET}nodes: auto"),
            "set `vip`",
        ),
        (
            format!("{VIP}{SECRET}nodes: automatic"),
            "must be a list or `auto`",
        ),
        (
            format!("{VIP}{SECRET}nodes: auto\npeerPort: 6443"),
            "apiserver listens on",
        ),
        (
            format!("{VIP}{SECRET}nodes: auto\nkubeadm: {{serviceSubnet: 'fd00::/112'}}"),
            "the nodes' family",
        ),
    ] {
        let checked = check(&file);
        assert_eq!(checked.code, Some(1), "{file}");
        assert!(checked.stderr.contains(complaint), "{}", checked.stderr);
    }
}

#[test]
fn the_cluster_api_example_has_a_valid_config_for_its_endpoint() {
    let example = include_str!("../../manifests/cluster-api/control-plane.yaml");
    let (cluster, control_plane) = example.split_once("\n---\n").unwrap();
    let [cluster, control_plane]: [serde_json::Value; 2] =
        [cluster, control_plane].map(|text| yaml::parse_typed(text).unwrap());
    let files = &control_plane["spec"]["kubeadmConfigSpec"]["files"];
    let loaded = config::parse(files[0]["content"].as_str().unwrap(), "example").unwrap();
    assert!(loaded.report.warnings.is_empty() && loaded.config.nodes.is_auto());

    assert_eq!(files[0]["path"], config::DEFAULT_PATH);
    assert_eq!(
        files[1]["path"].as_str(),
        loaded.config.secret_file.as_ref().unwrap().to_str()
    );
    let endpoint = &cluster["spec"]["controlPlaneEndpoint"];
    assert_eq!(
        loaded.config.api_endpoint().unwrap().to_string(),
        format!(
            "{}:{}",
            endpoint["host"].as_str().unwrap(),
            endpoint["port"]
        )
    );
}
