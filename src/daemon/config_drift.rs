//! Names the settings in which a peer's config differs from ours.

use std::collections::BTreeMap;

use crate::build;
use crate::config::Config;
use crate::crypto::sha256_hex;
use crate::model::{Alarm, AlarmKind, Forwarding, PeerStatus};

/// A short digest of each top-level setting. Secrets are masked first.
pub fn digests(config: &Config) -> BTreeMap<String, String> {
    let mut settings = config.to_masked_json();
    // A path on this host is nobody else's concern.
    settings["admin"]["socket"].take();
    // A release without this setting relays, and must not seem to differ for that.
    if let (Forwarding::Relay, Some(settings)) = (config.forwarding, settings.as_object_mut()) {
        settings.remove("forwarding");
    }
    let hex = |value: &serde_json::Value| sha256_hex(value.to_string().as_bytes())[..12].to_owned();
    let entries = settings.as_object().into_iter().flatten();
    entries
        .map(|(key, value)| (key.clone(), hex(value)))
        .collect()
}

pub fn alarm(ours: &BTreeMap<String, String>, peer: &PeerStatus) -> Option<Alarm> {
    // Another release may have other settings, and so other digests.
    let view = peer
        .view
        .as_ref()
        .filter(|view| view.version == build::VERSION)?;
    let only_theirs = view.config.keys().filter(|key| !ours.contains_key(*key));
    let keys: Vec<&str> = ours
        .keys()
        .chain(only_theirs)
        .filter(|key| ours.get(*key) != view.config.get(*key))
        .map(String::as_str)
        .collect();
    (!keys.is_empty()).then(|| Alarm {
        kind: AlarmKind::ConfigDiffers,
        message: format!(
            "{} has other values for `{}`; give every node the same file",
            peer.name,
            keys.join("`, `")
        ),
    })
}
