//! The image archive. tests/cluster has containerd run it.

use std::collections::BTreeMap;
use std::io::Read;

use serde_json::Value as Json;

use super::workspace::{Workspace, assert_has};

fn files(archive: &[u8]) -> BTreeMap<String, Vec<u8>> {
    let mut archive = tar::Archive::new(archive);
    let read = |entry: std::io::Result<tar::Entry<_>>| {
        let (mut entry, mut bytes) = (entry.unwrap(), Vec::new());
        entry.read_to_end(&mut bytes).unwrap();
        (entry.path().unwrap().display().to_string(), bytes)
    };
    archive.entries().unwrap().map(read).collect()
}

struct Image {
    index: Json,
    config: Json,
    layer: Vec<u8>,
}

impl Image {
    /// Follows the OCI index, checking each digest, and checks that Docker's index agrees.
    fn read(workspace: &Workspace) -> Self {
        let files = files(&std::fs::read(workspace.directory().join("image.tar")).unwrap());
        let json = |bytes: &[u8]| serde_json::from_slice::<Json>(bytes).unwrap();
        let blob = |descriptor: &Json| {
            let digest = descriptor["digest"].as_str().unwrap();
            let bytes = &files[&format!("blobs/{}", digest.replace(':', "/"))];
            let actual = ring::digest::digest(&ring::digest::SHA256, bytes);
            assert_eq!(format!("{actual:?}").to_lowercase(), digest);
            assert_eq!(descriptor["size"], bytes.len());
            bytes.clone()
        };
        let index = json(&files["index.json"]);
        let manifest = json(&blob(&index["manifests"][0]));
        let (config, layer) = (blob(&manifest["config"]), blob(&manifest["layers"][0]));
        let docker = &json(&files["manifest.json"])[0];
        assert!(files[docker["Config"].as_str().unwrap()] == config);
        assert!(files[docker["Layers"][0].as_str().unwrap()] == layer);
        assert_eq!(
            docker["RepoTags"][0],
            index["manifests"][0]["annotations"]["io.containerd.image.name"]
        );
        let config = json(&config);
        Self {
            index,
            config,
            layer,
        }
    }

    /// Runs the entry point with nothing but the image's files and variables.
    fn run(&self, workspace: &Workspace, argument: &str) -> String {
        workspace.write("layer.tar", &self.layer);
        lab::run(
            workspace
                .command("sh")
                .args(["-c", "mkdir root && tar -C root -xf layer.tar"]),
        )
        .success();
        let strings = |key: &str| {
            self.config["config"][key]
                .as_array()
                .unwrap()
                .iter()
                .filter_map(Json::as_str)
        };
        let mut command = workspace.command("env");
        command
            .arg("-i")
            .args(strings("Env"))
            .arg(lab::program("chroot"))
            .arg("root");
        lab::run(command.args(strings("Entrypoint")).arg(argument)).success()
    }
}

#[test]
fn the_image_runs_is_named_by_its_content_and_is_the_one_in_the_manifest() {
    let workspace = Workspace::with("");
    let name = workspace.run("image --output image.tar").success();
    let image = Image::read(&workspace);
    assert_has(&image.run(&workspace, "--version"), &["kubeha-lb"]);
    if cfg!(target_feature = "crt-static") && std::env::var_os("KUBEHA_LB_BINARY").is_none() {
        assert_eq!(
            Vec::from_iter(files(&image.layer).into_keys()),
            ["kubeha-lb"]
        );
    }
    let pod = workspace.documents("render-manifest").remove(0);
    assert_eq!(pod["spec"]["containers"][0]["image"], name.trim());
    assert_eq!(pod["spec"]["containers"][0]["imagePullPolicy"], "Never");

    let again = format!("{} image | cmp - image.tar", lab::binary().display());
    lab::run(workspace.command("sh").args(["-c", &again])).success();
    let other = format!(
        "image --output other.tar --binary {}",
        lab::program("echo").display()
    );
    assert_ne!(workspace.run(&other).success(), name);
}

#[test]
fn a_dynamically_linked_program_brings_its_loader_and_libraries() {
    let workspace = Workspace::with("");
    let program = lab::program("openssl");
    workspace
        .run(&format!(
            "image --output image.tar --tag lb --binary {}",
            program.display()
        ))
        .success();
    let image = Image::read(&workspace);
    assert!(
        files(&image.layer)
            .keys()
            .any(|path| path.contains("libcrypto"))
    );
    assert_has(&image.run(&workspace, "version"), &["OpenSSL"]);
    let annotations = &image.index["manifests"][0]["annotations"];
    assert_eq!(
        annotations["io.containerd.image.name"],
        "docker.io/library/lb:latest"
    );
}

#[test]
fn what_is_not_a_program_is_refused_and_nothing_is_written() {
    let workspace = Workspace::with("");
    workspace.write(
        "cut-short",
        &std::fs::read(lab::program("echo")).unwrap()[..100],
    );
    for file in ["config.yaml", "cut-short"] {
        assert_has(
            &workspace.refusal(&format!("image --output image.tar --binary {file}")),
            &["not a 64-bit"],
        );
    }
    assert!(!workspace.directory().join("image.tar").exists());
}
