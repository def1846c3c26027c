//! Tells the kinds of file apart by their content.

use super::{haproxy, keepalived};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Haproxy,
    Keepalived,
    Yaml,
}

const YAML_KEYS: [&str; 8] = [
    "apiVersion",
    "kind",
    "metadata",
    "spec",
    "localPeer",
    "remotePeers",
    "vip",
    "address",
];

/// The first line that belongs to only one format decides, since YAML may hold the other two.
pub fn recognise(text: &str) -> Option<Format> {
    text.lines().find_map(|line| {
        let line = line.trim_start_matches(|c: char| c.is_whitespace() || c == '{');
        let key = line.split_once(':').map(|(key, _)| key.trim_matches('"'));
        // A keepalived line may be for one host only, as in `@cp1 include cp1.conf`.
        let mut words = line.split_whitespace().skip_while(|w| w.starts_with('@'));
        let word = words.next()?.split(['#', '{']).next()?;
        if key.is_some_and(|key| YAML_KEYS.contains(&key)) {
            Some(Format::Yaml)
        } else if haproxy::starts_section(word) {
            Some(Format::Haproxy)
        } else {
            keepalived::is_top_level(word).then_some(Format::Keepalived)
        }
    })
}
