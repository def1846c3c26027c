//! Frames of the peer channel, alone and as a stream.
#![no_main]

use futures_util::FutureExt;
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

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let alone = decode(bytes).ok().flatten();
    for frame in read_all(bytes).into_iter().chain(alone) {
        assert_eq!(read_all(&encode(&frame)), [frame]);
    }
});
