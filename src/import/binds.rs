//! The address and port of a listener, which haproxy and nginx write alike.

use super::inventory::Bind;
use super::warning::{Place, Warnings};
use crate::config::Host;

/// `parts` are the host and the port or range of ports, if `text` divides so.
pub fn read(
    parts: Option<(&str, &str)>,
    directive: &str,
    text: &str,
    place: &Place,
    warnings: &mut Warnings,
) -> Option<Bind> {
    let parsed = parts.and_then(|(host, ports)| {
        let first = ports.split('-').next()?;
        let port: u16 = first.parse().ok().filter(|port| *port > 0)?;
        Some((host, port, first != ports))
    });
    let (host, port, is_range) = warnings.require(parsed, place, directive, text)?;
    if is_range {
        let cause = format!("only the first port of `{directive} {text}` is carried over");
        warnings.add(place, cause, "pass --port PORT to choose another");
    }
    let address = match (host, host.parse()) {
        ("" | "*", _) => None,
        ("localhost", _) => Some([127, 0, 0, 1].into()),
        (_, Ok(Host::Ip(ip))) => Some(ip).filter(|ip| !ip.is_unspecified()),
        _ => {
            let cause = format!("{host} is not an IP address, so the port opens on every address");
            warnings.add(place, cause, "set `listenAddress` to narrow that");
            None
        }
    };
    Some(Bind {
        is_range,
        ..Bind::new(place, address, port)
    })
}
