//! Where a node with `nodes: auto` should look for others: at whoever advertises, at the VIP, and
//! at a rival that only ARP shows.

use std::net::IpAddr;
use std::time::Instant;

use super::context::Context;
use super::{Action, Event, Recipients};
use crate::model::Role;

/// A flood of advertisements starts no flood of calls.
const MOST_IN_A_TICK: usize = 16;

/// What has been done since the last tick.
#[derive(Debug, Default)]
pub(super) struct Discovery {
    dialled: Vec<IpAddr>,
    has_introduced: bool,
}

impl Discovery {
    /// An advertisement must have passed its checks.
    pub fn on_event(
        &mut self,
        now: Instant,
        event: &Event,
        (role, holder): (Role, Option<IpAddr>),
        context: &Context,
        out: &mut Vec<Action>,
    ) {
        let settings = &context.settings;
        if !settings.config.nodes.is_auto() {
            return;
        }
        match *event {
            Event::Advert(from, _) | Event::Introduced(from) => {
                let is_stranger = settings.config.nodes.may_include(from)
                    && from != settings.me.address
                    && !settings.nodes.contains(&from);
                if is_stranger
                    && self.dialled.len() < MOST_IN_A_TICK
                    && !self.dialled.contains(&from)
                {
                    self.dialled.push(from);
                    out.push(Action::Dial(from));
                    // VRRP then settles it, even if that host can't join and hears no multicast.
                    if role == Role::Holder && matches!(event, Event::Introduced(_)) {
                        let advert = context.advert(context.rank(now).priority);
                        out.push(Action::Advertise(
                            advert,
                            Recipients::Unicast([from].into()),
                        ));
                    }
                }
            }
            // Neither of two holders can dial the VIP, and ARP names only a hardware address.
            Event::Arp { from, .. }
                if role == Role::Holder && from.node.is_none() && !self.has_introduced =>
            {
                self.has_introduced = true;
                out.push(Action::Introduce);
            }
            Event::Tick { .. } => {
                // The last holder that was heard of may be long gone, so being a member is not enough.
                let is_holder_known = context.peers.values().any(|peer| peer.role == Role::Holder)
                    || holder.is_some_and(|it| self.dialled.contains(&it));
                if role == Role::Backup && !is_holder_known {
                    out.push(Action::Dial(settings.service.ip()));
                }
                *self = Self::default();
            }
            _ => {}
        }
    }
}
