//! One kubeha-lb and one keepalived elect a holder, whichever starts first.

use std::time::Duration;

use lab::{Cluster, Node, Signal, eventually, holds_for};
use serde_json::json;

use super::incumbent::Incumbent;

const OURS: usize = 0;
const THEIRS: usize = 1;
const THEIR_PRIORITY: u8 = 100;
const HAPROXY: &str = "
defaults
  timeout connect 2s
  timeout client 1m
  timeout server 1m
listen api
  bind :::8443 v4v6
  server own 127.0.0.1:6443";

#[derive(Clone, Copy)]
struct Wire {
    version: u8,
    multicast: bool,
    ipv6: bool,
    lists_nodes: bool,
    password: Option<&'static str>,
}

const V2: Wire = Wire {
    version: 2,
    multicast: false,
    ipv6: false,
    lists_nodes: true,
    password: None,
};
const V3: Wire = Wire { version: 3, ..V2 };

struct Pair {
    cluster: Cluster,
    wire: Wire,
}

impl Pair {
    fn new(wire: Wire) -> Self {
        let builder = Cluster::builder(2);
        let cluster = if wire.ipv6 { builder.ipv6() } else { builder }.build();
        let pair = Self { cluster, wire };
        pair.ours().merge_config(json!({"vrrp": {
            "version": wire.version,
            "multicast": wire.multicast,
            "advertInterval": format!("{}ms", pair.interval().as_millis()),
        }}));
        pair.ours()
            .merge_config(json!({"vrrp": {"password": wire.password}}));
        if !wire.lists_nodes {
            let alone = "{nodes: null, interface: eth0, backends: [{address: 192.0.2.11}]}";
            pair.ours().configure(alone);
        }
        pair
    }

    /// keepalived takes the VIP after three missed advertisements, so a busy machine needs room.
    fn interval(&self) -> Duration {
        Duration::from_millis(if self.wire.version == 2 { 1000 } else { 500 })
    }

    fn ours(&self) -> &Node {
        &self.cluster.nodes[OURS]
    }

    fn start_ours(&self, priority: u8, preempt: bool) {
        self.ours()
            .merge_config(json!({"vrrp": {"priority": priority, "preempt": preempt}}));
        self.ours().start();
    }

    fn start_keepalived(&self, preempt: bool) -> Incumbent {
        let vip = self.cluster.service.ip();
        let host = &self.cluster.nodes[THEIRS].host;
        let mut lines = vec![
            format!("version {}", self.wire.version),
            format!("advert_int {}", self.interval().as_secs_f64()),
            format!("priority {THEIR_PRIORITY}"),
            format!("virtual_ipaddress {{\n{vip}\n}}"),
        ];
        lines.extend((!preempt).then(|| "nopreempt".to_owned()));
        if !self.wire.multicast {
            lines.push(format!("unicast_src_ip {}", host.address_like(vip)));
            lines.push(format!(
                "unicast_peer {{\n{}\n}}",
                self.ours().host.address_like(vip)
            ));
        }
        if let Some(word) = self.wire.password {
            lines.push(format!(
                "authentication {{\nauth_type PASS\nauth_pass {word}\n}}"
            ));
        }
        let lines = lines.join("\n");
        let file = format!(
            "vrrp_instance A {{\nstate BACKUP\ninterface eth0\nvirtual_router_id 51\n{lines}\n}}"
        );
        Incumbent::start(host, HAPROXY, &file)
    }

    #[track_caller]
    fn wait_for_holder(&self, holder: usize) {
        let cluster = &self.cluster;
        eventually(
            &format!("only node {holder} has the VIP, and it serves"),
            || cluster.holders() == [holder] && cluster.client().backend(cluster.service).is_ok(),
        );
    }

    /// For longer than a backup that heard nothing would wait.
    #[track_caller]
    fn assert_holder_stays(&self, holder: usize) {
        let what = format!("only node {holder} has the VIP");
        holds_for(self.interval() * 5, &what, || {
            self.cluster.holders() == [holder]
        });
    }

    /// Our backup also stays put when it hears nothing but finds the VIP serving.
    #[track_caller]
    fn assert_we_hear_keepalived(&self) {
        let vip = self.ours().status().vip.unwrap();
        assert!(vip.adverts_received > 0, "{vip:?}");
        assert_eq!(vip.adverts_rejected.values().sum::<u64>(), 0, "{vip:?}");
    }
}

fn follows_and_resigns(wire: Wire) {
    let pair = Pair::new(wire);
    let theirs = pair.start_keepalived(false);
    pair.wait_for_holder(THEIRS);
    pair.start_ours(THEIR_PRIORITY + 50, false);
    pair.ours().status();
    pair.assert_holder_stays(THEIRS);
    pair.assert_we_hear_keepalived();

    theirs.keepalived.stop();
    pair.wait_for_holder(OURS);
    pair.ours().process().wait_for_output("the holder resigned");
    drop(theirs);

    let theirs = pair.start_keepalived(false);
    pair.assert_holder_stays(OURS);
    assert!(pair.ours().process().stop().success());
    pair.wait_for_holder(THEIRS);
    theirs
        .keepalived
        .wait_for_output("Backup received priority 0 advertisement");
    theirs.assert_accepted_every_advertisement();
}

fn preempts_and_is_preempted(wire: Wire) {
    let pair = Pair::new(wire);
    pair.start_ours(THEIR_PRIORITY - 50, true);
    pair.wait_for_holder(OURS);
    let theirs = pair.start_keepalived(true);
    pair.wait_for_holder(THEIRS);
    pair.assert_holder_stays(THEIRS);
    pair.assert_we_hear_keepalived();

    pair.ours().process().stop();
    pair.start_ours(THEIR_PRIORITY + 50, true);
    pair.wait_for_holder(OURS);
    pair.assert_holder_stays(OURS);
    theirs.assert_accepted_every_advertisement();
}

macro_rules! on_each_wire {
    ($($name:ident: $wire:expr,)*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn each_follows_the_other_and_takes_over_when_it_resigns() {
                follows_and_resigns($wire);
            }

            #[test]
            fn each_preempts_the_other() {
                preempts_and_is_preempted($wire);
            }
        }
    )*};
}

on_each_wire! {
    v2_unicast_with_password: Wire { password: Some("longer-than-8"), ..V2 },
    v2_multicast: Wire { multicast: true, ..V2 },
    v2_multicast_without_nodes: Wire { multicast: true, lists_nodes: false, ..V2 },
    v3_unicast: V3,
    v3_multicast: Wire { multicast: true, ..V3 },
    ipv6_unicast: Wire { ipv6: true, ..V3 },
    ipv6_multicast: Wire { ipv6: true, multicast: true, ..V3 },
}

#[test]
fn each_takes_over_from_the_other_when_it_is_cut_off() {
    let pair = Pair::new(V3);
    let _theirs = pair.start_keepalived(false);
    pair.wait_for_holder(THEIRS);
    pair.start_ours(THEIR_PRIORITY + 50, false);
    eventually("we hear keepalived", || {
        pair.ours().status().vip.unwrap().adverts_received > 0
    });

    let nodes = &pair.cluster.nodes;
    nodes[THEIRS].host.cut();
    assert_eq!(pair.cluster.successor(THEIRS), OURS);
    nodes[THEIRS].host.restore();
    pair.wait_for_holder(OURS);

    pair.ours().process().signal(Signal::KILL);
    pair.wait_for_holder(THEIRS);
}

#[test]
fn of_two_holders_with_equal_priority_the_higher_address_stays() {
    let pair = Pair::new(V3);
    pair.ours().host.cut();
    pair.start_ours(THEIR_PRIORITY, false);
    let _theirs = pair.start_keepalived(false);
    eventually("both have the VIP", || pair.cluster.holders().len() == 2);
    pair.ours().host.restore();
    pair.wait_for_holder(THEIRS);
    pair.assert_holder_stays(THEIRS);
}

#[test]
fn a_wrong_password_is_reported_and_makes_no_second_holder() {
    let pair = Pair::new(Wire {
        password: Some("theirs"),
        ..V2
    });
    let _theirs = pair.start_keepalived(false);
    pair.wait_for_holder(THEIRS);
    pair.ours().configure("vrrp: {password: ours}");
    pair.start_ours(THEIR_PRIORITY + 50, false);
    pair.ours().process().wait_for_output("password");
    pair.assert_holder_stays(THEIRS);
    assert_eq!(pair.ours().status().vip.unwrap().adverts_received, 0);
}
