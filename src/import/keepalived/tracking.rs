//! Reads `track_script` and the other things that an instance watched.

use super::File;
use super::tree::Statement;
use crate::import::inventory::{Router, Tracker, Watched};

/// Words that show a script or a process check to be about the balancer or the apiserver.
const BALANCER_WORDS: [&str; 2] = ["haproxy", "nginx"];
const APISERVER_WORDS: [&str; 5] = ["apiserver", "6443", "8443", "healthz", "readyz"];

pub fn read(list: &Statement, file: &File, router: &mut Router) {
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
        router.trackers.push(Tracker {
            place: entry.place.clone(),
            directive: format!("{keyword} {name}"),
            watched: match (mentions(&BALANCER_WORDS), mentions(&APISERVER_WORDS)) {
                (true, _) => Watched::Balancer,
                (false, true) => Watched::Api,
                (false, false) => Watched::Unknown,
            },
            bonus: weight(entry, definition).filter(|weight| *weight > 0),
        });
    }
}

fn weight(entry: &Statement, definition: Option<&Statement>) -> Option<i32> {
    match entry.words()[..] {
        [_, "weight", weight, ..] => weight.parse().ok(),
        _ => definition?.last("weight")?.value().parse().ok(),
    }
}
