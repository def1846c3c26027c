//! Advertisements: whatever is accepted must come back the same from our own encoder.
#![no_main]

use std::net::{IpAddr, Ipv6Addr};

use kubeha_lb::net::vrrp::{Advert, decode_ipv4, multicast_group};
use pnet_packet::ip::IpNextHeaderProtocols::Vrrp;
use pnet_packet::util::{checksum, ipv6_checksum};

const CHECKSUM_WORD: usize = 3;
const IPV6: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1);

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let (source, Ok(advert)) = decode_ipv4(bytes) {
        round_trip(&advert, source);
    }
    // With a valid checksum, or hardly any mutation would reach the code behind it.
    let ipv6_sum = ipv6_checksum(bytes, CHECKSUM_WORD, &[], &IPV6, &IPV6, Vrrp);
    for (host, sum) in [
        (IpAddr::from([192, 0, 2, 1]), checksum(bytes, CHECKSUM_WORD)),
        (IPV6.into(), ipv6_sum),
    ] {
        let mut message = bytes.to_vec();
        if let Some(field) = message.chunks_exact_mut(2).nth(CHECKSUM_WORD) {
            field.copy_from_slice(&sum.to_be_bytes());
        }
        if let Ok(advert) = Advert::decode(&message, host, host, 255) {
            round_trip(&advert, host);
        }
    }
});

fn round_trip(advert: &Advert, source: IpAddr) {
    let group = multicast_group(source);
    let message = advert.encode(source, group);
    let decoded = Advert::decode(&message, source, group, 255);
    assert_eq!(decoded.as_ref(), Ok(advert));
}
