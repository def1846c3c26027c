//! Frames of the peer channel, alone and as a stream.
#![no_main]

use std::time::Instant;

use futures_util::FutureExt;
use kubeha_lb::config::{MAX_NODES, Node};
use kubeha_lb::model::MemberRecord;
use kubeha_lb::peers::Message;
use kubeha_lb::peers::membership::Membership;
use kubeha_lb::peers::wire::{Frame, decode, encode, read};

/// Reads as a connection does, skipping frames that are unknown or unreadable.
fn read_all(mut stream: &[u8]) -> Vec<Frame> {
    let next = || {
        read(&mut stream)
            .now_or_never()
            .expect("a slice never waits")
            .ok()
    };
    std::iter::from_fn(next).flatten().flatten().collect()
}

/// Whatever the records say, a node stays its own member.
#[allow(clippy::disallowed_methods, reason = "any one moment will do")]
fn merge(records: &[MemberRecord]) {
    let (me, now) = (Node::new("cp2", [192, 0, 2, 12].into()), Instant::now());
    let mut membership = Membership::new(now, me.clone(), Vec::new(), Vec::new());
    membership.merge(now, records.to_vec());
    let members = membership.members();
    assert!(members.contains(&me) && members.len() <= MAX_NODES);
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let alone = decode(bytes).ok().flatten();
    for frame in read_all(bytes).into_iter().chain(alone) {
        if let Frame::Message(Message::Members(records)) = &frame {
            merge(records);
        }
        assert_eq!(read_all(&encode(&frame)), [frame]);
    }
});
