//! Every change of who has the VIP, in the kernel's own order.
//!
//! Polling would miss a short overlap. One netlink socket that listens to all the hosts'
//! namespaces misses none, and can't reorder two hosts' events.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use lab::{Cluster, Host, Process, eventually};
use serde_json::Value;

/// A time during which one host had the VIP and another added it.
#[derive(Debug)]
pub struct Overlap {
    pub older: String,
    pub newer: String,
    /// `None` if the older holder is not the one that let go.
    pub lasted: Option<Duration>,
}

pub struct Holders {
    observer: Host,
    monitor: Process,
    vip: IpAddr,
    /// By the `[nsid N]` that the monitor prints.
    names: BTreeMap<String, String>,
    at_start: Vec<String>,
}

impl Holders {
    /// The VIP must not be on the move.
    pub fn watch(cluster: &Cluster) -> Self {
        let observer = cluster.lab.unplugged_host("observer", 99);
        let mut names = BTreeMap::new();
        // A namespace hears only those that it has an id for, and a link to one gives it an id.
        for node in &cluster.nodes {
            let (name, pid) = (node.name(), node.host.namespace_pid());
            let far_end = format!("to{}", observer.namespace_pid());
            observer.ip(&format!(
                "link add {name} type veth peer name {far_end} netns {pid}"
            ));
            let link = observer.exec("ip", &["-json", "link", "show", name]);
            let link: Value = serde_json::from_str(&link).unwrap();
            names.insert(
                format!("[nsid {}]", link[0]["link_netnsid"]),
                name.to_owned(),
            );
        }
        let arguments = ["-oneline", "-tshort", "monitor", "address", "all-nsid"];
        let name = |index: usize| cluster.nodes[index].name().to_owned();
        let holders = Self {
            monitor: observer.spawn("ip", &arguments),
            observer,
            vip: cluster.service.ip(),
            names,
            at_start: cluster.holders().into_iter().map(name).collect(),
        };
        holders.catch_up("198.51.100.1/32");
        holders
    }

    /// Returns once the monitor has printed all that came before.
    fn catch_up(&self, marker: &str) {
        eventually("the address monitor reports", || {
            self.observer
                .ip(&format!("address replace {marker} dev lo"));
            self.monitor.output().contains(marker)
        });
    }

    /// The hosts in the order that they had the VIP, and each time that two had it.
    pub fn finish(self) -> (Vec<String>, Vec<Overlap>) {
        self.catch_up("198.51.100.2/32");
        let mut order = self.at_start.clone();
        let mut current: Vec<_> = order
            .iter()
            .map(|name| (name.clone(), SystemTime::UNIX_EPOCH))
            .collect();
        assert_eq!(current.len(), 1, "one node has the VIP at the start");
        let mut overlaps: Vec<Overlap> = Vec::new();
        let vip = format!(" {}/", self.vip);
        for line in self
            .monitor
            .output()
            .lines()
            .filter(|line| line.contains(&vip))
        {
            let (_, name) = self
                .names
                .iter()
                .find(|(id, _)| line.contains(*id))
                .expect(line);
            let time = line[1..].split(']').next().unwrap();
            let time = humantime::parse_rfc3339_weak(time).expect(line);
            let has_it = current.iter().any(|(holder, _)| holder == name);
            if line.contains("Deleted") {
                current.retain(|(holder, _)| holder != name);
                for (newer, since) in &current {
                    let open = overlaps
                        .iter_mut()
                        .rfind(|o| o.older == *name && o.newer == *newer);
                    if let Some(overlap) = open.filter(|overlap| overlap.lasted.is_none()) {
                        overlap.lasted = Some(time.duration_since(*since).unwrap_or_default());
                    }
                }
            } else if !has_it {
                overlaps.extend(current.iter().map(|(older, _)| Overlap {
                    older: older.clone(),
                    newer: name.clone(),
                    lasted: None,
                }));
                current.push((name.clone(), time));
                order.push(name.clone());
            }
        }
        (order, overlaps)
    }
}

#[test]
fn the_shortest_overlap_is_seen_and_a_clean_move_is_none() {
    let cluster = Cluster::builder(3).without_apiservers().build();
    let change = |index: usize, verb: &str| {
        cluster.nodes[index]
            .host
            .ip(&format!("address {verb} 192.0.2.100/32 dev eth0"));
    };
    change(0, "add");
    let holders = Holders::watch(&cluster);
    for (index, verb) in [
        (0, "replace"),
        (0, "del"),
        (1, "add"),
        (2, "add"),
        (1, "del"),
    ] {
        change(index, verb);
    }
    let (order, overlaps) = holders.finish();
    assert_eq!(order, ["cp1", "cp2", "cp3"]);
    let [
        Overlap {
            older,
            newer,
            lasted: Some(_),
        },
    ] = &overlaps[..]
    else {
        panic!("{overlaps:?}");
    };
    assert_eq!([older, newer], ["cp2", "cp3"]);
}
