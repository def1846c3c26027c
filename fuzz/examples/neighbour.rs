//! Ethernet frames of ARP and neighbour discovery.
#![no_main]

use kubeha_lb::net::neighbour::frame::{Form, announcement, decode};
use pnet_packet::icmpv6::{Icmpv6Packet, checksum};
use pnet_packet::{Packet, ipv6::Ipv6Packet};

libfuzzer_sys::fuzz_target!(|frame: &[u8]| {
    let repaired = with_valid_checksum(frame).unwrap_or_default();
    for claim in [frame, &repaired].into_iter().filter_map(decode) {
        for form in [Form::Request, Form::Reply] {
            let announcement = announcement(claim.ip, claim.mac, form, false);
            let again = decode(&announcement).map(|again| (again.ip, again.mac));
            assert_eq!(again, Some((claim.ip, claim.mac)));
        }
    }
});

/// Otherwise hardly any mutation would reach the code behind the checksum.
fn with_valid_checksum(frame: &[u8]) -> Option<Vec<u8>> {
    let packet = Ipv6Packet::new(frame.get(14..)?)?;
    let message = Icmpv6Packet::new(packet.payload())?;
    let sum = checksum(&message, &packet.get_source(), &packet.get_destination());
    Some([&frame[..56], &sum.to_be_bytes(), &frame[58..]].concat())
}
