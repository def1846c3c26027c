//! Finds this node's place on the host, and waits for an address or an interface that comes late.

use std::time::{Duration, Instant};

use tokio::time::sleep;
use tracing::warn;

use super::config_files::{self, Reading, Stamps};
use super::outlook::{Host, Outlook};
use super::signals::Signals;
use super::waiting::WaitingServer;
use super::{Options, identity};
use crate::config::{Config, Identity, Loaded};
use crate::logging;
use crate::net::{self, Netlink};
use crate::vip::Interface;

const LOOK_INTERVAL: Duration = Duration::from_millis(200);
/// How long the wait lasts while nothing shows that the host is still booting.
const BENEFIT_OF_DOUBT: Duration = Duration::from_secs(10);

pub(super) struct Place {
    pub stamps: Stamps,
    pub config: Config,
    pub identity: Identity,
    pub interface: Option<Interface>,
}

/// `None` if a signal ends the wait.
pub(super) async fn find(options: &Options) -> anyhow::Result<Option<(Place, Signals)>> {
    let load = || config_files::load(&options.config_path, &[]);
    let Reading {
        outcome,
        mut stamps,
    } = load();
    let Loaded { mut config, report } = outcome?;
    logging::init(options.log_format.unwrap_or(config.log.format));
    report.lines().iter().for_each(|line| warn!("{line}"));
    let mut signals = Signals::listen()?;
    let (mut server, mut last_likely) = (None, Instant::now());
    loop {
        let lack = match look(&config, options) {
            Ok((identity, interface)) => {
                return Ok(Some((
                    Place {
                        stamps,
                        config,
                        identity,
                        interface,
                    },
                    signals,
                )));
            }
            Err(lack) if config.vip.is_empty() => return Err(lack),
            Err(lack) => lack,
        };
        match outlook(&config, options)? {
            Outlook::Likely => last_likely = Instant::now(),
            Outlook::Hopeless if server.is_none() => return Err(lack),
            _ if last_likely.elapsed() > BENEFIT_OF_DOUBT => return Err(lack),
            _ => {}
        }
        let server = match &mut server {
            Some(server) => server,
            None => {
                net::require_capabilities()?;
                let name = options.node.clone().unwrap_or_else(identity::host_name);
                server.insert(WaitingServer::start(&config, name)?)
            }
        };
        server.set_lack(&lack.to_string());
        tokio::select! {
            () = signals.stop.recv() => return Ok(None),
            () = server.answer(&config) => {}
            () = sleep(LOOK_INTERVAL) => {}
        }
        // The config may be what is wrong, and be corrected meanwhile.
        if let Reading {
            outcome: Ok(loaded),
            stamps: newer,
        } = load()
        {
            (stamps, config) = (newer, loaded.config);
            logging::set_format(options.log_format.unwrap_or(config.log.format));
        }
    }
}

fn look(config: &Config, options: &Options) -> anyhow::Result<(Identity, Option<Interface>)> {
    let identity = identity::find(config, options.node.as_deref())?;
    let interface = Interface::find(&identity, config)?;
    Ok((identity, interface))
}

fn outlook(config: &Config, options: &Options) -> net::Result<Outlook> {
    let netlink = Netlink::open()?;
    let host = Host {
        name: &identity::host_name(),
        node: options.node.as_deref(),
        links: &netlink.links()?,
        addresses: &netlink.addresses()?,
    };
    Ok(Outlook::of(config, &host))
}
