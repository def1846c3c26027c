//! Explains what becomes of `track_script` and the other things that an instance watched.

use super::File;
use super::tree::Statement;
use crate::import::inventory::Router;

/// Words that show a script or a process check to be about the balancer or the apiserver.
const BALANCER_WORDS: [&str; 2] = ["haproxy", "nginx"];
const APISERVER_WORDS: [&str; 5] = ["apiserver", "6443", "8443", "healthz", "readyz"];

pub fn warn(list: &Statement, file: &File, router: &mut Router) {
    let keyword = list.keyword();
    for entry in &list.block {
        let name = entry.keyword();
        if keyword == "track_interface" {
            if router.interface.as_deref() != Some(name) {
                let fix = "only the VIP's own interface is followed; check that this is enough";
                let directive = format!("{keyword} {name}");
                router.warnings.dropped(&entry.place, &directive, fix);
            }
            continue;
        }
        let definition = file.definition_of(keyword, name);
        let watched = definition.and_then(|each| each.last("script").or(each.last("process")));
        let watched = watched.map_or(String::new(), |each| each.words().join(" "));
        let clues = format!("{name} {watched}").to_lowercase();
        let mentions = |words: &[&str]| words.iter().any(|word| clues.contains(word));
        let (mut cause, fix) = if mentions(&BALANCER_WORDS) {
            (
                format!("`{keyword} {name}` watched the balancer, and is no longer needed"),
                "none is needed: one process balances and holds the VIP, and gives it up if it stops",
            )
        } else if mentions(&APISERVER_WORDS) {
            (
                format!("`{keyword} {name}` watched the API's port, and is no longer needed"),
                "none is needed: the holder checks every apiserver, and sends clients to those that work",
            )
        } else {
            (
                format!("`{keyword} {name}` is not carried over"),
                "none is needed if it watched haproxy or the apiserver; otherwise have it run \
                 `kubeha-lb step-down` on a failure",
            )
        };
        if let Some(bonus) = weight(entry, definition).filter(|weight| *weight > 0) {
            cause +=
                &format!("; on nodes that still run keepalived it adds {bonus} to the priority");
        }
        router.warnings.add(&entry.place, cause, fix);
    }
}

fn weight(entry: &Statement, definition: Option<&Statement>) -> Option<i32> {
    match entry.words()[..] {
        [_, "weight", weight, ..] => weight.parse().ok(),
        _ => definition?.last("weight")?.value().parse().ok(),
    }
}
