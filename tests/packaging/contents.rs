//! What the SBOM and the notices say that the binary holds.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use serde_json::Value as Json;

use super::file;

#[test]
fn the_sbom_and_the_notices_name_what_is_linked_and_nothing_else() {
    let sbom: Json = serde_json::from_slice(&fs::read(file(".cdx.json")).unwrap()).unwrap();
    let text = |value: &Json| value.as_str().unwrap().to_owned();
    let product = &sbom["metadata"]["component"];
    let sum = lab::run(Command::new("sha256sum").arg(file(""))).success();
    assert_eq!(product["hashes"][0]["content"], sum[..64]);

    let components = sbom["components"].as_array().unwrap();
    let names = BTreeSet::from_iter(components.iter().map(|one| text(&one["name"])));
    for linked in ["glibc", "rust-std", "ring", "tokio", "untrusted"] {
        assert!(names.contains(linked), "{linked} is not in {names:?}");
    }
    for unlinked in ["lab", "proptest", "serde_derive", "cc"] {
        assert!(!names.contains(unlinked), "{unlinked}");
    }
    let edges = sbom["dependencies"].as_array().unwrap().iter();
    let used = edges.flat_map(|edge| edge["dependsOn"].as_array().unwrap());
    let listed = components.iter().map(|one| text(&one["bom-ref"]));
    assert_eq!(BTreeSet::from_iter(used.map(text)), listed.collect());

    let notices = fs::read_to_string(file(".notices.txt")).unwrap();
    for component in components.iter().filter(|one| one["name"] != "rust-std") {
        let heading = format!(
            "== {} {}",
            text(&component["name"]),
            text(&component["version"])
        );
        assert!(notices.contains(&heading), "{heading}");
    }
    assert!(notices.contains("GNU LESSER GENERAL PUBLIC LICENSE"));
    assert!(notices.contains("third_party/fiat/LICENSE"));
}
