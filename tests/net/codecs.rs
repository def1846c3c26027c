//! Packets as bytes.

use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use kubeha_lb::net::neighbour::frame::{self, Claim};
use kubeha_lb::net::vrrp::multicast_group;
use kubeha_lb::net::{Advert, Auth, Mac, Malformed};
use lab::VIP;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::inside::ip;

const V2: &str = "2133640101018a18c0000264646f636b65720000";
const V3: &str = "3133640100642382c0000264";

fn bytes(hex: &str) -> Vec<u8> {
    let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
    (0..hex.len()).step_by(2).map(byte).collect()
}

fn encode(advert: &Advert) -> Vec<u8> {
    advert.encode(ip("192.0.2.1"), ip("192.0.2.2"))
}

fn decode(message: &[u8]) -> Result<Advert, Malformed> {
    Advert::decode(message, ip("192.0.2.1"), ip("192.0.2.2"), 64)
}

fn advert(version: u8, auth: Auth) -> Advert {
    Advert {
        version,
        router_id: 51,
        priority: 100,
        interval: Duration::from_secs(1),
        addresses: vec![VIP],
        auth,
    }
}

#[test]
fn adverts_have_the_bytes_that_keepalived_expects() {
    for (hex, advert) in [
        (V2, advert(2, Auth::password("docker"))),
        (V3, advert(3, Auth::None)),
    ] {
        assert_eq!(encode(&advert), bytes(hex));
        assert_eq!(decode(&bytes(hex)), Ok(advert));
    }
}

#[test]
fn the_other_two_ipv4_checksums_are_accepted() {
    for checksum in ["0572", "a802"] {
        let message = bytes(&V3.replace("2382", checksum));
        assert_eq!(decode(&message), Ok(advert(3, Auth::None)));
    }
}

#[test]
fn each_fault_is_named() {
    for (hex, fault) in [
        ("", Malformed::Length),
        ("3133640100642382", Malformed::Length),
        ("3133640100642382c000026400", Malformed::Length),
        ("2133640101018a18c0000264", Malformed::Length),
        ("4133640100642382c0000264", Malformed::Version),
        ("3233640100642382c0000264", Malformed::Type),
        ("3133640100642383c0000264", Malformed::Checksum),
        ("31336401000023e6c0000264", Malformed::Interval),
    ] {
        assert_eq!(decode(&bytes(hex)), Err(fault), "{hex}");
    }
    let (v4, v6) = (ip("192.0.2.1"), ip("2001:db8::1"));
    let routed = Advert::decode(&bytes(V2), v4, multicast_group(v4), 254);
    assert_eq!(routed, Err(Malformed::Ttl));
    let over_ipv6 = Advert::decode(&bytes(V2), v6, v6, 255);
    assert_eq!(over_ipv6, Err(Malformed::Version));
}

#[test]
fn a_password_counts_for_eight_bytes_and_is_never_printed() {
    assert_eq!(Auth::password("12345678tail"), Auth::password("12345678"));
    assert_ne!(Auth::password("1234567"), Auth::password("12345678"));
    assert_eq!(format!("{:?}", Auth::password("docker")), "Password");
}

#[test]
fn an_interval_is_rounded_to_what_the_version_can_say() {
    for (version, given, sent) in [
        (2, 100, 1_000),
        (2, 1_500, 2_000),
        (2, 999_000, 255_000),
        (3, 1, 10),
        (3, 104, 100),
        (3, 999_000, 40_950),
    ] {
        let mut advert = advert(version, Auth::None);
        advert.interval = Duration::from_millis(given);
        assert_eq!(decode(&encode(&advert)).unwrap().interval.as_millis(), sent);
    }
}

#[test]
fn addresses_of_the_other_family_are_left_out() {
    let mut advert = advert(3, Auth::None);
    advert.addresses = vec![ip("2001:db8::100")];
    assert!(decode(&encode(&advert)).unwrap().addresses.is_empty());
}

fn address(is_ipv6: bool) -> BoxedStrategy<IpAddr> {
    match is_ipv6 {
        true => any::<[u8; 16]>().prop_map(IpAddr::from).boxed(),
        false => any::<[u8; 4]>().prop_map(IpAddr::from).boxed(),
    }
}

prop_compose! {
    fn any_advert()(form in 0..3)(
        form in Just(form),
        (router_id, priority) in any::<(u8, u8)>(),
        ticks in 1..=if form == 0 { 255_u32 } else { 4095 },
        password in any::<Option<[u8; 8]>>(),
        addresses in prop_oneof![vec(address(form == 2), 0..3), vec(address(form == 2), 255)],
        route in (address(form == 2), address(form == 2)),
    ) -> (Advert, (IpAddr, IpAddr)) {
        let (version, tick, auth) = match form {
            0 => (2, 1000, password.map_or(Auth::None, Auth::Password)),
            _ => (3, 10, Auth::None),
        };
        let interval = Duration::from_millis(tick) * ticks;
        (Advert { version, router_id, priority, interval, addresses, auth }, route)
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(112),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_advert_round_trips((advert, (from, to)) in any_advert()) {
        prop_assert_eq!(Advert::decode(&advert.encode(from, to), from, to, 255), Ok(advert));
    }

    #[test]
    fn a_flipped_bit_is_noticed((advert, (from, to)) in any_advert(), bit: prop::sample::Index) {
        let mut message = advert.encode(from, to);
        let bit = bit.index(message.len() * 8);
        message[bit / 8] ^= 1 << (bit % 8);
        prop_assert!(Advert::decode(&message, from, to, 255).is_err());
    }

    #[test]
    fn an_announcement_claims_its_address(
        ip in any::<bool>().prop_flat_map(address),
        mac: Mac,
        is_router: bool,
    ) {
        let frames = [frame::Form::Request, frame::Form::Reply].map(|form| frame::announcement(ip, mac, form, is_router));
        prop_assert_eq!(frames[0] != frames[1], ip.is_ipv4());
        for frame in frames {
            prop_assert_eq!(frame::decode(&frame), Some(Claim { ip, mac, is_announcement: true, introduces: None }));
            for length in 0..frame.len() {
                prop_assert_eq!(frame::decode(&frame[..length]), None);
            }
        }
    }

    #[test]
    fn an_introduction_gives_the_senders_own_address(is_ipv4: bool, mac: Mac, is_router: bool) {
        let (vip, own) = match is_ipv4 {
            true => (lab::VIP, "192.0.2.11".parse().unwrap()),
            false => (lab::VIP6, "2001:db8::11".parse().unwrap()),
        };
        let claim = frame::decode(&frame::introduction(vip, mac, own, is_router)).unwrap();
        prop_assert_eq!((claim.ip, claim.mac, claim.introduces), (vip, mac, Some(own)));
        // As the kernel asks for a client that the VIP is answering.
        let question = frame::decode(&frame::question(own, mac, vip)).unwrap();
        prop_assert_eq!(question.introduces, None);
    }

    #[test]
    fn a_probe_claims_only_the_asker(ip in any::<bool>().prop_flat_map(address), mac: Mac) {
        let asker = Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 1);
        let claim = frame::decode(&frame::probe(ip, mac, asker));
        let own = Claim { ip: asker.into(), mac, is_announcement: false, introduces: None };
        prop_assert_eq!(claim, ip.is_ipv6().then_some(own));
    }
}
