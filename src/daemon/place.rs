//! Finds this node's place on the host, and waits for an address or an interface that comes late.

use std::time::{Duration, Instant};

use anyhow::anyhow;
use tokio::time::sleep;
use tracing::warn;

use super::config_files::{self, Reading, Stamps};
use super::outlook::{Host, Outlook};
use super::reload::Fallback;
use super::signals::Signals;
use super::waiting::WaitingServer;
use super::{Options, identity};
use crate::config::{self, Config, Identity, Loaded};
use crate::logging;
use crate::net::{self, Netlink};
use crate::vip::Interface;

const LOOK_INTERVAL: Duration = Duration::from_millis(200);
/// How long the wait lasts while nothing shows that the host is still booting.
const BENEFIT_OF_DOUBT: Duration = Duration::from_secs(10);

pub(super) struct Place {
    pub stamps: Stamps,
    pub config: Config,
    pub fallback: Option<Fallback>,
    pub identity: Identity,
    pub interface: Option<Interface>,
}

/// `None` if a signal ends the wait.
pub(super) async fn find(options: &Options) -> anyhow::Result<Option<(Place, Signals)>> {
    let load = || config_files::read(&options.config_path, &[]);
    let Reading {
        outcome,
        mut stamps,
    } = load();
    let (mut config, warnings, mut fallback) = match outcome {
        Ok((Loaded { config, report }, _)) => (config, report.lines(), None),
        Err(error) => {
            let (config, fallback) = fall_back(options, error)?;
            (config, Vec::new(), Some(fallback))
        }
    };
    logging::init(options.log_format.unwrap_or(config.log.format));
    warnings.iter().for_each(|line| warn!("{line}"));
    let mut signals = Signals::listen()?;
    let (mut server, mut last_likely) = (None, Instant::now());
    loop {
        let lack = match look(&config, options.node.as_deref()) {
            Ok((identity, interface)) => {
                return Ok(Some((
                    Place {
                        stamps,
                        config,
                        fallback,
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
            Outlook::Doubtful if last_likely.elapsed() > BENEFIT_OF_DOUBT && fallback.is_none() => {
                // A mistyped interface makes the file as useless as a mistyped key.
                let cause = anyhow!("{lack:#}");
                let (last_good, fallen) = fall_back(options, lack)?;
                look(&last_good, options.node.as_deref()).map_err(|_| cause)?;
                (config, fallback) = (last_good, Some(fallen));
                continue;
            }
            _ if last_likely.elapsed() > BENEFIT_OF_DOUBT => return Err(lack),
            _ => {}
        }
        let server = match &mut server {
            Some(server) => server,
            None => {
                net::require_capabilities()?;
                let name = options.node.clone().unwrap_or_else(net::host_name);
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
            outcome: Ok((loaded, _)),
            stamps: newer,
        } = load()
        {
            (stamps, config, fallback) = (newer, loaded.config, None);
            logging::set_format(options.log_format.unwrap_or(config.log.format));
        }
    }
}

/// The last config that worked, in place of a file that is refused with `error`.
fn fall_back(options: &Options, error: anyhow::Error) -> anyhow::Result<(Config, Fallback)> {
    let usable = options.state.last_good().and_then(|last_good| {
        let config = last_good.self_contained();
        config_files::read_named_files(&config).ok()?;
        let (saved, cause) = (last_good.saved, config::first_cause(&error));
        Some((config, Fallback { saved, cause }))
    });
    usable.ok_or(error)
}

/// Who this host is under `config`, and where it would hold the VIP.
pub(super) fn look(
    config: &Config,
    node: Option<&str>,
) -> anyhow::Result<(Identity, Option<Interface>)> {
    let identity = identity::find(config, node)?;
    let interface = Interface::find(&identity, config)?;
    Ok((identity, interface))
}

fn outlook(config: &Config, options: &Options) -> net::Result<Outlook> {
    let netlink = Netlink::open()?;
    let host = Host {
        name: &net::host_name(),
        node: options.node.as_deref(),
        links: &netlink.links()?,
        addresses: &netlink.addresses()?,
    };
    Ok(Outlook::of(config, &host))
}
