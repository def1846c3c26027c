//! Asks the kernel where it would send a packet. Nothing is sent.

use std::net::IpAddr;

use rtnetlink::packet_core::Emitable;
use rtnetlink::packet_route::AddressFamily;
use rtnetlink::packet_route::route::{RouteAttribute, RouteHeader, RouteMessage, RouteType};

use super::{Netlink, encode};
use crate::net::error::ErrorContext;
use crate::net::netlink::{self, attribute, fixed, tolerating};
use crate::net::raw::NO_ROUTE;
use crate::net::{Result, ip};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Route {
    /// The destination is an address of this host.
    pub is_local: bool,
    pub gateway: Option<IpAddr>,
    pub link_index: u32,
}

impl Route {
    fn decode(body: &[u8]) -> Option<Self> {
        let header = RouteHeader::parse(body).ok()?;
        let attributes = body.get(header.buffer_len()..)?;
        Some(Self {
            is_local: header.kind == RouteType::Local,
            gateway: attribute(attributes, libc::RTA_GATEWAY).and_then(ip::from_octets),
            link_index: u32::from_ne_bytes(fixed(attributes, libc::RTA_OIF)?),
        })
    }
}

impl Netlink {
    /// `source` must be an address of this host, and selects any routing rule for it.
    pub fn route(&self, destination: IpAddr, source: Option<IpAddr>) -> Result<Option<Route>> {
        let mut message = RouteMessage::default();
        let (family, bits) = match destination {
            IpAddr::V4(_) => (AddressFamily::Inet, 32),
            IpAddr::V6(_) => (AddressFamily::Inet6, 128),
        };
        (
            message.header.address_family,
            message.header.destination_prefix_length,
        ) = (family, bits);
        message
            .attributes
            .push(RouteAttribute::Destination(destination.into()));
        if let Some(source) = source {
            message.header.source_prefix_length = bits;
            message
                .attributes
                .push(RouteAttribute::Source(source.into()));
        }
        let request = netlink::request(libc::RTM_GETROUTE, 0, &encode(&message));
        let routes = tolerating(&NO_ROUTE, self.0.query(&request, Route::decode));
        Ok(routes.doing("look up a route")?.pop())
    }
}
