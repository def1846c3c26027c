//! The names that users' scripts and dashboards rely on: JSON fields, metrics and their labels.

use std::collections::BTreeSet;

use lab::{Client, Node, Signal, eventually, run};
use serde_json::Value;

use super::site::Site;
use crate::admin::metrics::signatures;

#[derive(Default)]
pub struct Surface(BTreeSet<String>);

impl Surface {
    /// What a node shows as a backup and as the holder.
    pub fn in_both_roles(site: &Site, index: usize) -> Self {
        let node = &site.cluster.nodes[index];
        let mut surface = Self::default();
        for holder in [(index + 1) % 3, index] {
            site.move_vip_to(holder);
            with_every_list_filled(node, &site.cluster.client(), || surface.read(node));
        }
        surface
    }

    #[track_caller]
    pub fn assert_has_all_of(&self, released: &Self) {
        let lost: Vec<_> = released.0.difference(&self.0).collect();
        assert!(lost.is_empty(), "only the release shows {lost:#?}");
    }

    fn read(&mut self, node: &Node) {
        let get = |path| node.admin_get(path).unwrap().body;
        // The config file, which would name the socket, is broken meanwhile.
        let mut status = node.command(&["status", "--output", "json", "--socket"]);
        let printed = run(status.arg(node.socket())).success();
        for (source, json) in [("/status ", get("/status")), ("`status` ", printed)] {
            self.add_fields(source, &serde_json::from_str(&json).unwrap());
        }
        for signature in signatures(&get("/metrics")) {
            let words: Vec<&str> = signature.split([' ', ',']).collect();
            let (name, kind_and_labels) = words.split_first().unwrap();
            let facts = kind_and_labels.iter().map(|word| format!("{name} {word}"));
            self.0.extend(facts);
        }
    }

    /// Adds each field's path, and its type unless it is null.
    fn add_fields(&mut self, path: &str, value: &Value) {
        self.0.insert(path.to_owned());
        let kind = match value {
            Value::Null => return,
            Value::Bool(_) => "a boolean",
            Value::Number(_) => "a number",
            Value::String(_) => "a string",
            Value::Array(items) => {
                for item in items {
                    self.add_fields(&format!("{path}[]"), item);
                }
                "an array"
            }
            Value::Object(fields) => {
                for (name, field) in fields {
                    self.add_fields(&format!("{path}.{name}"), field);
                }
                "an object"
            }
        };
        self.0.insert(format!("{path} as {kind}"));
    }
}

/// An empty list shows no fields, so this causes an alarm and a caller who is turned away.
fn with_every_list_filled(node: &Node, stranger: &Client, look: impl FnOnce()) {
    node.write_config("not a config");
    node.process().signal(Signal::HUP);
    let peer_port = (node.host.address(), 8405).into();
    assert!(stranger.http_get(peer_port, "/").is_err());
    eventually("the status has all that it can show", || {
        let status = node.status();
        let mut peers = status.peers.iter();
        status.reload.error.is_some()
            && !status.alarms.is_empty()
            && !status.turned_away.is_empty()
            && peers.all(|peer| peer.view.is_some() && peer.clock_offset_seconds.is_some())
    });
    look();
    node.configure("{}");
    node.process().signal(Signal::HUP);
}
