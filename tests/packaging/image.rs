//! The image archive and the published image, in real podman.

use lab::Lab;
use serde_json::Value as Json;

use super::files::{ARCHITECTURE, VERSION, in_checkout};
use super::host::PrivateHost;
use super::{dist, file};

const PODMAN: &str = "podman --storage-driver vfs --events-backend none --cgroup-manager cgroupfs";

#[test]
fn podman_loads_the_archive_and_the_published_image_has_each_architecture_and_the_notices() {
    let network = Lab::new().unplugged_host("workstation", 11);
    let host = PrivateHost::on(&network);
    host.sh(&format!("{PODMAN} load --input {}", file(".image.tar")));
    let root = host.sh(&format!(
        "{PODMAN} image mount localhost/kubeha-lb:{VERSION}"
    ));
    assert!(
        host.sh(&format!("chroot {} /kubeha-lb --version", root.trim()))
            .contains(VERSION)
    );

    let (publish, dist) = (in_checkout("packaging/publish-image"), dist().display());
    host.sh(&format!("{} {dist} oci:/run/published", publish.display()));
    let list = "cd /run/published; cat blobs/$(jq -r '.manifests[0].digest' index.json | tr : /)";
    let list: Json = serde_json::from_str(&host.sh(list)).unwrap();
    let images = list["manifests"].as_array().unwrap().iter();
    let line = |image: &Json| format!("{}\n", image["platform"]["architecture"].as_str().unwrap());
    let built = host.sh(&format!(
        "ls {dist} | sed -n 's/.*-\\(.*\\).image.tar/\\1/p'"
    ));
    assert_eq!(images.map(line).collect::<String>(), built);

    let id = host.sh(&format!(
        "cd /run; {PODMAN} pull --quiet --arch {ARCHITECTURE} oci:published"
    ));
    let root = host.sh(&format!("{PODMAN} image mount {id}"));
    host.sh(&format!(
        "cmp {}/NOTICES {}",
        root.trim(),
        file(".notices.txt")
    ));
    host.sh(&format!("cmp {}/kubeha-lb {}", root.trim(), file("")));
    let entry = host.sh(&format!(
        "{PODMAN} inspect --format '{{{{.Config.Entrypoint}}}}' {id}"
    ));
    assert_eq!(entry, "[/kubeha-lb]\n");
}
