//! haproxy's ways of writing times, sizes and addresses.

use std::time::Duration;

use crate::config::{Endpoint, Host, Period};

/// A number with an optional unit. Without one it is milliseconds.
pub fn time(text: &str) -> Option<Period> {
    let (number, unit) = number_and_unit(text)?;
    let microseconds: u64 = match unit {
        "us" => 1,
        "" | "ms" => 1_000,
        "s" => 1_000_000,
        "m" => 60_000_000,
        "h" => 3_600_000_000,
        "d" => 86_400_000_000,
        _ => return None,
    };
    let period = Period(Duration::from_micros(number.checked_mul(microseconds)?));
    Some(period.min(Period::LONGEST))
}

/// A number with an optional `k`, `m` or `g`, in powers of 1024.
pub fn size(text: &str) -> Option<u64> {
    let (number, unit) = number_and_unit(text)?;
    let power = ["", "k", "m", "g"]
        .iter()
        .position(|known| known.eq_ignore_ascii_case(unit))?;
    number.checked_mul(1 << (10 * power))
}

fn number_and_unit(text: &str) -> Option<(u64, &str)> {
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit());
    Some((text[..text.len() - unit.len()].parse().ok()?, unit))
}

/// The host and the port of a TCP address. The last colon divides them, even in bare IPv6.
pub fn host_and_port(text: &str) -> Option<(&str, &str)> {
    let address = match text.split_once('@') {
        Some(("ipv4" | "ipv6" | "tcp" | "tcp4" | "tcp6", address)) => address,
        Some(_) => return None,
        None => text,
    };
    let split = address.rsplit_once(':').filter(|_| !address.ends_with(']'));
    Some(split.unwrap_or((address, "")))
}

/// A server without a port gets the client's, and one with a sign is offset from it.
pub fn server_address(text: &str, listen_port: u16) -> Option<Endpoint> {
    let (host, port) = host_and_port(text)?;
    let port = match port {
        "" => listen_port,
        _ if port.starts_with(['+', '-']) => listen_port.checked_add_signed(port.parse().ok()?)?,
        _ => port.parse().ok()?,
    };
    let host: Host = host.parse().ok()?;
    (port != 0).then_some(Endpoint { host, port })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_follow_haproxy() {
        assert_eq!(time("1500"), Some(Period::from_millis(1500)));
        assert_eq!(time("2d"), Some(Period::from_secs(172_800)));
        assert_eq!(time("1.5s"), None);
        assert_eq!(size("200K"), Some(204_800));
    }

    #[test]
    fn server_addresses_take_every_form() {
        for (written, meant) in [
            ("2001:db8::11:6443", "[2001:db8::11]:6443"),
            ("ipv6@[2001:db8::11]:6443", "[2001:db8::11]:6443"),
            ("[2001:db8::11]", "[2001:db8::11]:8443"),
            ("cp1.example.org", "cp1.example.org:8443"),
            ("192.0.2.11:-2000", "192.0.2.11:6443"),
        ] {
            assert_eq!(server_address(written, 8443).unwrap().to_string(), meant);
        }
        assert_eq!(server_address("unix@/run/api.sock", 8443), None);
    }
}
