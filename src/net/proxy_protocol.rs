//! The header that tells a backend whose connection it gets, as haproxy's proxy-protocol.txt has it.

use std::net::{IpAddr, SocketAddr};

use crate::config::ProxyProtocol;

const SIGNATURE: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";
/// Version 2, and the command PROXY.
const COMMAND: u8 = 0x21;
const TCP_OVER_IPV4: u8 = 0x11;
const TCP_OVER_IPV6: u8 = 0x21;

/// The addresses are the two ends of one connection, and so of one family.
pub fn header(version: ProxyProtocol, client: SocketAddr, server: SocketAddr) -> Vec<u8> {
    let (from, to) = (client.ip().to_canonical(), server.ip().to_canonical());
    let (from_port, to_port) = (client.port(), server.port());
    if version == ProxyProtocol::V1 {
        let family = if from.is_ipv4() { 4 } else { 6 };
        return format!("PROXY TCP{family} {from} {to} {from_port} {to_port}\r\n").into();
    }
    let octets = |ip: IpAddr| match ip {
        IpAddr::V4(ip) => ip.octets().to_vec(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    };
    let ports = [from_port, to_port].map(u16::to_be_bytes).concat();
    let addresses = [octets(from), octets(to), ports].concat();
    let family = if from.is_ipv4() {
        TCP_OVER_IPV4
    } else {
        TCP_OVER_IPV6
    };
    let length = (addresses.len() as u16).to_be_bytes();
    [SIGNATURE, &[COMMAND, family], &length, &addresses].concat()
}
