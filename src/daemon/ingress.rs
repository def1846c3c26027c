//! Whether the relay binds its port or intercepts it, which a reload of `backends` may change.

use tracing::{info, warn};

use super::frontend::intercept;
use super::state::Daemon;
use crate::config::{Config, Identity};
use crate::datapath::relay::{Ingress, Listeners, TproxyTable};
use crate::net;

/// The other way in, ready to replace the present one. Dropping it undoes it.
pub(super) struct Switch {
    tproxy: Option<TproxyTable>,
    listeners: Listeners,
}

pub(super) fn wanted(config: &Config, identity: &Identity) -> net::Result<Ingress> {
    let mut local = net::local_addresses()?;
    // The node's own addresses count even while the host lacks them.
    let listed = (identity.node.iter()).flat_map(|me| [Some(me.address), me.secondary_address]);
    local.extend(listed.flatten().map(|address| address.0));
    Ok(match config.intercepts_on(&local) {
        true => Ingress::Transparent,
        false => Ingress::Port,
    })
}

impl Daemon {
    /// `None` if the present way in stays.
    pub(super) fn prepare_ingress(&self, config: &Config) -> anyhow::Result<Option<Switch>> {
        if config.backends == self.config().backends {
            return Ok(None);
        }
        let ingress = wanted(config, &self.identity)?;
        if (ingress == Ingress::Transparent) == self.api.tproxy.is_some() {
            return Ok(None);
        }
        let listeners = match Listeners::open(config, ingress) {
            // An apiserver usually leaves `backends` before it stops, and the VIP is served anyway.
            Err(error) if ingress == Ingress::Port => {
                warn!(
                    "still intercepting port {}, which the next start will bind: {error}",
                    config.port
                );
                return Ok(None);
            }
            listeners => listeners?,
        };
        let tproxy = intercept(config, &listeners.transparent_addresses())?;
        Ok(Some(Switch { tproxy, listeners }))
    }

    /// Open connections stay as they are.
    pub(super) fn switch_ingress(&mut self, Switch { tproxy, listeners }: Switch) {
        let port = self.config().port;
        match tproxy {
            Some(_) => {
                info!("intercepting port {port}, which is now free for this host's apiserver")
            }
            None => {
                info!("listening on port {port}, since no backend on this host has it any more")
            }
        }
        let make_way = tproxy.as_ref().map(TproxyTable::making_way);
        (self.api.direct).before_rules(|| make_way.into_iter().for_each(|make_way| make_way()));
        // A table must go before the listeners that it steers to.
        self.api.tproxy = tproxy;
        self.api.listen(listeners);
    }
}
