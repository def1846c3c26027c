//! What this node advertises, and which advertisements belong to its cluster.
//!
//! Version and interval may differ, where the RFCs would drop the packet: every rollout makes the
//! nodes differ for a while, and a dropped advertisement means a second holder.

use std::net::IpAddr;

use crate::config::Config;
use crate::model::{Advert, Auth, Malformed};

/// Why an advertisement was ignored. Each has a metric label.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Rejected {
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("it is for another virtual router")]
    Unrelated,
    #[error(
        "it is for our VIP, but with router id {0}; give both the same `vrrp.routerId`, or their own VIPs"
    )]
    RouterId(u8),
    #[error(
        "it has our router id but other addresses; if that is another cluster, give one of them another `vrrp.routerId`"
    )]
    Addresses,
    #[error("the sender is not in `nodes`; list it there, or stop it")]
    UnknownSender,
    #[error("its password is not ours; give both the same `vrrp.password`")]
    Password,
}

impl Rejected {
    pub fn labels() -> impl Iterator<Item = &'static str> {
        let own = [
            Self::Unrelated,
            Self::RouterId(0),
            Self::Addresses,
            Self::UnknownSender,
            Self::Password,
        ];
        Malformed::ALL
            .into_iter()
            .map(Self::from)
            .chain(own)
            .map(Self::label)
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Malformed(malformed) => malformed.label(),
            Self::Unrelated => "unrelated",
            Self::RouterId(_) => "router_id",
            Self::Addresses => "addresses",
            Self::UnknownSender => "unknown_sender",
            Self::Password => "password",
        }
    }
}

pub(super) fn own_advert(config: &Config, priority: u8) -> Advert {
    let vrrp = &config.vrrp;
    Advert {
        version: vrrp.version,
        router_id: vrrp.router_id,
        priority,
        interval: vrrp.advert_interval.0,
        addresses: config.vip_addresses(),
        auth: auth(config),
    }
}

fn auth(config: &Config) -> Auth {
    let password = config.vrrp.password.as_ref();
    password.map_or(Auth::None, |password| Auth::password(password.expose()))
}

pub(super) fn check(
    config: &Config,
    sender: IpAddr,
    is_node: bool,
    advert: &Advert,
) -> Result<(), Rejected> {
    let mut ours = config
        .vip
        .iter()
        .filter(|vip| vip.ip.is_ipv4() == sender.is_ipv4())
        .peekable();
    let neither_has_any = ours.peek().is_none() && advert.addresses.is_empty();
    let shares_a_vip = ours.any(|vip| advert.addresses.contains(&vip.ip));
    if advert.router_id != config.vrrp.router_id {
        return Err(if shares_a_vip {
            Rejected::RouterId(advert.router_id)
        } else {
            Rejected::Unrelated
        });
    }
    if !shares_a_vip && !neither_has_any {
        return Err(Rejected::Addresses);
    }
    // RFC 9568 §5.1.2.1: other routers multicast from a link-local address, which no config lists.
    let is_anonymous =
        config.uses_multicast() && matches!(sender, IpAddr::V6(v6) if v6.is_unicast_link_local());
    // A node that has yet to join, or can't, must not become a second holder.
    let may_be_node = is_node || is_anonymous || config.nodes.may_include(sender);
    if !may_be_node && !config.nodes.is_empty() {
        return Err(Rejected::UnknownSender);
    }
    if advert.version == 2 && config.vrrp.version == 2 && advert.auth != auth(config) {
        return Err(Rejected::Password);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_mismatch_is_named_and_a_rollout_is_not_one() {
        let file = "apiVersion: kubeha-lb/v1\nvip: 192.0.2.100\nvrrp: {version: 2, password: abc}\n\
                    nodes: [{name: a, address: 192.0.2.1}]";
        let config = crate::config::parse(file, "test").unwrap().config;
        let ours = || own_advert(&config, 100);
        let other_vip = || vec![IpAddr::from([192, 0, 2, 200])];
        let both_vips = [other_vip(), config.vip_addresses()].concat();
        for (advert, is_node, verdict) in [
            (ours(), true, Ok(())),
            (
                Advert {
                    version: 3,
                    auth: Auth::None,
                    ..ours()
                },
                true,
                Ok(()),
            ),
            (
                Advert {
                    addresses: both_vips,
                    ..ours()
                },
                true,
                Ok(()),
            ),
            (ours(), false, Err(Rejected::UnknownSender)),
            (
                Advert {
                    auth: Auth::None,
                    ..ours()
                },
                true,
                Err(Rejected::Password),
            ),
            (
                Advert {
                    router_id: 7,
                    ..ours()
                },
                true,
                Err(Rejected::RouterId(7)),
            ),
            (
                Advert {
                    addresses: other_vip(),
                    ..ours()
                },
                false,
                Err(Rejected::Addresses),
            ),
            (
                Advert {
                    router_id: 7,
                    addresses: other_vip(),
                    ..ours()
                },
                false,
                Err(Rejected::Unrelated),
            ),
        ] {
            assert_eq!(
                check(&config, [192, 0, 2, 2].into(), is_node, &advert),
                verdict
            );
        }
    }
}
