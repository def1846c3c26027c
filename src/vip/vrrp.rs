//! Sends the election's advertisements, and hands it those that arrive.

use std::io::ErrorKind;
use std::net::IpAddr;

use crate::election::{Event, Recipients};
use crate::model::Advert;
use crate::net::{self, Link, VrrpSocket};

pub(super) struct Vrrp(VrrpSocket);

impl Vrrp {
    pub fn open(link: &Link, source: IpAddr) -> net::Result<Self> {
        VrrpSocket::open(link, source).map(Self)
    }

    /// Returns a failure only if this host forbade the packet: others come from dead peers.
    pub fn send(&self, advert: &Advert, recipients: &Recipients) -> Option<net::Error> {
        let unicast = |nodes: &[IpAddr]| nodes.iter().map(|to| self.0.send(advert, *to)).collect();
        let outcomes = match recipients {
            Recipients::Multicast => vec![self.0.send_multicast(advert)],
            Recipients::Unicast(nodes) => unicast(nodes),
            Recipients::Both(nodes) => {
                // No member depends on it, so a firewall may forbid it.
                let _ = self.0.send_multicast(advert);
                unicast(nodes)
            }
        };
        outcomes
            .into_iter()
            .filter_map(Result::err)
            .find(is_forbidden)
    }

    pub async fn recv(&self) -> Event {
        let (sender, advert) = self.0.recv().await;
        Event::Advert(sender, advert)
    }

    pub fn try_recv(&self) -> Option<Event> {
        let (sender, advert) = self.0.try_recv()?;
        Some(Event::Advert(sender, advert))
    }
}

fn is_forbidden(error: &net::Error) -> bool {
    matches!(error, net::Error::System { cause, .. } if cause.kind() == ErrorKind::PermissionDenied)
}
