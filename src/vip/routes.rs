//! Looks at this host's routes and queue for the election, and probes its gateway.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::Interface;
use crate::election::Routes;
use crate::model::Gateway;
use crate::net::{self, LinkAddress, NeighbourProbe, Netlink, Ping, Route};

/// Documentation addresses (RFC 5737, RFC 9637), which only a default route covers.
const FAR_AWAY: (Ipv4Addr, Ipv6Addr) = (
    Ipv4Addr::new(203, 0, 113, 1),
    Ipv6Addr::new(0x3fff, 0, 0, 0, 0, 0, 0, 1),
);

pub(super) struct RouteCheck {
    netlink: Netlink,
    vips: Vec<IpAddr>,
    probes: Option<GatewayProbes>,
}

struct GatewayProbes {
    route: Route,
    ping: Ping,
    /// Absent on a link that is not Ethernet.
    arp: Option<NeighbourProbe>,
}

impl RouteCheck {
    pub fn open(vips: Vec<IpAddr>) -> net::Result<Self> {
        let netlink = Netlink::open()?;
        Ok(Self {
            netlink,
            vips,
            probes: None,
        })
    }

    /// What can't be found out, as when descriptors are short, counts against nobody.
    pub fn check(&mut self, interface: &Interface, vip: IpAddr) -> Routes {
        let to_vip = self.netlink.route(vip, None).ok().flatten();
        let addresses = self.netlink.addresses_on(&interface.link).ok();
        let is_in_subnet = addresses
            .filter(|_| interface.link.mac.is_some())
            .map(|all| {
                let mut own = all.iter().filter(|own| !self.vips.contains(&own.ip));
                own.any(|own| own.subnet_contains(vip))
            });
        Routes {
            is_vip_local: to_vip.is_some_and(|route| route.is_local),
            is_in_subnet,
            gateway: self
                .probe_gateway(interface.address, vip)
                .unwrap_or_default(),
        }
    }

    pub fn is_shaped(&self, interface: &Interface) -> bool {
        self.netlink.is_shaped(&interface.link).unwrap_or_default()
    }

    /// Returns what the last probes found, and sends the next.
    fn probe_gateway(&mut self, own: IpAddr, vip: IpAddr) -> net::Result<Gateway> {
        let far_away = match vip {
            IpAddr::V4(_) => FAR_AWAY.0.into(),
            IpAddr::V6(_) => FAR_AWAY.1.into(),
        };
        let source = (own.is_ipv4() == vip.is_ipv4()).then_some(own);
        let Some(route) = self.netlink.route(far_away, source)? else {
            self.probes = None;
            return Ok(Gateway::NoRoute);
        };
        let Some(gateway) = route.gateway else {
            // Only a tunnel or a point-to-point link needs no next hop.
            let link = self.netlink.link_at(route.link_index)?;
            return Ok(match link.and_then(|link| link.mac) {
                Some(_) => Gateway::NoRoute,
                None => Gateway::Unknown,
            });
        };
        self.probes.take_if(|probes| probes.route != route);
        let probes = match &mut self.probes {
            Some(probes) => probes,
            None => self.probes.insert(self.open_probes(route, gateway)?),
        };
        let has_spoken = probes
            .arp
            .as_ref()
            .is_some_and(NeighbourProbe::take_answers);
        let finding = match (probes.ping.take_replies(), has_spoken) {
            (true, _) => Gateway::AnswersPing,
            (false, true) => Gateway::AnswersArp,
            (false, false) => Gateway::Silent,
        };
        probes.ping.send();
        if let (Gateway::Silent, Some(arp)) = (finding, &mut probes.arp) {
            arp.send();
        }
        Ok(finding)
    }

    fn open_probes(&self, route: Route, gateway: IpAddr) -> net::Result<GatewayProbes> {
        let mac = self
            .netlink
            .link_at(route.link_index)?
            .and_then(|link| link.mac);
        let is_usable = |own: &LinkAddress| {
            let is_own = own.link_index == route.link_index && !self.vips.contains(&own.ip);
            is_own && own.ip.is_ipv4() == gateway.is_ipv4()
        };
        let own = self.netlink.addresses()?.into_iter().filter(is_usable);
        let source = own
            .max_by_key(|own| own.subnet_contains(gateway))
            .map(|own| own.ip);
        let open = |(source, mac)| NeighbourProbe::open(gateway, source, route.link_index, mac);
        Ok(GatewayProbes {
            route,
            ping: Ping::open(gateway, route.link_index)?,
            arp: source.zip(mac).map(open).transpose()?,
        })
    }
}
