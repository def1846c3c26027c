//! Start-up. Whatever can refuse does so before anything on the host has changed.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, watch};
use tracing::{info, warn};

use super::Options;
use super::control::{Daemon, Inputs};
use super::identity;
use super::interception::Upkeep;
use super::notify::Notifier;
use super::overrides::Store;
use super::reload::Reloader;
use super::resets::Resets;
use super::sharing::Sharing;
use crate::datapath::relay::{self, Entry, Proxy};
use crate::health::{self, Prober};
use crate::net::{self, Interception};
use crate::vip::{Instance, Interface, Service};
use crate::{admin, logging};

const REQUEST_QUEUE: usize = 64;
const PEER_EVENT_QUEUE: usize = 64;

pub(super) fn start(options: Options) -> anyhow::Result<(Daemon, Inputs)> {
    let (reloader, loaded) = Reloader::load(&options.config_path)?;
    let config = Arc::new(loaded.config);
    logging::init(options.log_format.unwrap_or(config.log.format));
    loaded
        .report
        .lines()
        .iter()
        .for_each(|line| warn!("{line}"));

    let identity = identity::find(&config, options.node.as_deref())?;
    let seat = Interface::find(&identity, &config)?;
    let secrets = config.read_secrets()?;
    let prober = Prober::new(&config.health_check)?;
    let listen = |kind| signal(kind).context("cannot listen for signals");
    let (terminate, interrupt) = (
        listen(SignalKind::terminate())?,
        listen(SignalKind::interrupt())?,
    );
    let hangup = listen(SignalKind::hangup())?;

    let reservation = identity::reserve(&config.vip_addresses())?;
    let admin_listeners = admin::Listeners::bind(&config)?;
    let entry = match config.intercepts_on(&net::local_addresses()?) {
        true => Entry::Transparent,
        false => Entry::Port,
    };
    let listeners = relay::Listeners::open(&config, entry)?;
    let transparent = listeners.transparent_addresses();
    let proxy = Proxy::start(listeners, &config)?;
    let (peer_sender, peer_events) = mpsc::channel(PEER_EVENT_QUEUE);
    let mut sharing = Sharing::new(identity.clone(), proxy.clone(), peer_sender);
    sharing.configure(&config, secrets)?;
    let resets = seat.as_ref().map(|_| Resets::open()).transpose()?;
    let overrides = Store::load(&config.admin.socket);
    overrides.apply(&config, &proxy);

    let configs = watch::Sender::new(config.clone());
    let (request_sender, requests) = mpsc::channel(REQUEST_QUEUE);

    // From here on the host changes.
    let upkeep = match entry {
        Entry::Transparent => Some(Upkeep::start(&config, &transparent)?),
        Entry::Port => None,
    };
    if upkeep.is_none() && seat.is_some() {
        // A table that a crash left is inert, and a kernel without nftables has none.
        let _ = Interception::remove();
    }
    info!(
        "kubeha-lb {} started as {} on port {}, with {}",
        env!("CARGO_PKG_VERSION"),
        identity.name,
        config.port,
        admin::words::counted(config.backends.len() as u64, "backend")
    );
    let (notice_sender, notices) = mpsc::unbounded_channel();
    let (relay, vips) = (proxy.clone(), config.vip_addresses());
    let service = Service {
        capacity: proxy.subscribe(),
        watchdog: proxy.watchdog(),
        before_release: Box::new(move || relay.reset_clients(&vips)),
    };
    let keeper =
        seat.map(|seat| Instance::start(identity.clone(), seat, config, service, notice_sender));
    let keeper = keeper.transpose()?;
    let serve = admin::serve(admin_listeners, configs.subscribe(), request_sender);
    let ((), admin) = crate::runtime::spawn("admin", move || Ok(((), serve)))?;
    tokio::spawn(health::run(prober, configs.subscribe(), proxy.clone()));

    let daemon = Daemon {
        notifier: Notifier::start(identity.name.clone(), configs.subscribe()),
        options,
        identity,
        started: Instant::now(),
        configs,
        reloader,
        proxy,
        keeper,
        role: None,
        sharing,
        overrides,
        resets,
        upkeep,
        waiting: Vec::new(),
        admin,
        _reservation: reservation,
    };
    Ok((
        daemon,
        Inputs {
            terminate,
            interrupt,
            hangup,
            requests,
            notices,
            peer_events,
        },
    ))
}
