//! Frames of the peer channel, alone and as a stream.
#![no_main]

use kubeha_lb::peers::wire::{decode, decode_stream, encode};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let alone = decode(bytes).ok().flatten();
    for frame in decode_stream(bytes).into_iter().chain(alone) {
        assert_eq!(decode_stream(&encode(&frame)), [frame]);
    }
});
