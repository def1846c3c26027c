//! One image with the whole control plane, under each name that kubeadm expects.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;

use kubeha_lb::bootstrap::pod::Executable;
use lab::{KUBERNETES, kubernetes_program, program};
use serde_json::json;

/// Its name for the tests' own pods.
pub const NAME: &str = "localhost/control-plane:test";

const PROGRAMS: [&str; 4] = [
    "etcd",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
];

/// Its entry point sleeps, so that it also serves as the pause image.
pub fn write(path: &Path, names: &[String]) {
    let mut layer = tar::Builder::new(Vec::new());
    let mut add = |source: &Path, name: &Path| layer.append_path_with_name(source, name).unwrap();
    for name in PROGRAMS {
        add(&kubernetes_program(KUBERNETES, name), Path::new(name));
    }
    let sleep = program("sleep");
    add(&sleep, Path::new("sleep"));
    let tee = program("tee");
    add(&tee, Path::new("tee"));
    let etcdctl = program("etcdctl");
    add(&etcdctl, Path::new("etcdctl"));
    // Some builds of the control plane need the loader too.
    let libraries = [&sleep, &tee, &etcdctl].map(|path| Executable::read(path).unwrap().libraries);
    for library in BTreeSet::from_iter(libraries.concat()) {
        add(&library, library.strip_prefix("/").unwrap());
    }
    let layer = layer.into_inner().unwrap();

    let digest = ring::digest::digest(&ring::digest::SHA256, &layer);
    let digest: String = digest
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    let config = json!({
        "architecture": Executable::read(&sleep).unwrap().architecture,
        "os": "linux",
        "config": {"Entrypoint": ["/sleep", "infinity"], "Env": ["PATH=/"]},
        "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{digest}")]},
    });
    let index = json!([{"Config": "config.json", "RepoTags": names, "Layers": ["layer.tar"]}]);
    let mut archive = tar::Builder::new(File::create(path).unwrap());
    for (name, bytes) in [
        ("config.json", config.to_string().into_bytes()),
        ("manifest.json", index.to_string().into_bytes()),
        ("layer.tar", layer),
    ] {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        archive.append_data(&mut header, name, &bytes[..]).unwrap();
    }
    archive.finish().unwrap();
}
