//! Start-up. Whatever can refuse does so before anything on the host has changed.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::{mpsc, watch};
use tracing::info;

use super::channel::PeerChannel;
use super::event_loop::Inputs;
use super::frontend::Frontend;
use super::notify::Notifier;
use super::place::Place;
use super::records::Records;
use super::reload::Reloader;
use super::signals::Signals;
use super::state::Daemon;
use super::state_file::StateFile;
use super::{Options, config_drift, identity, ingress};
use crate::admin;
use crate::datapath::direct;
use crate::datapath::relay::{Listeners, TproxyTable};
use crate::health::{self, Prober};
use crate::net::{self, Interception};
use crate::vip::{Instance, Service};

const REQUEST_QUEUE: usize = 64;
const PEER_EVENT_QUEUE: usize = 64;

pub(super) fn start(
    options: Options,
    place: Place,
    signals: Signals,
    records: Rc<Records>,
) -> anyhow::Result<(Daemon, Inputs)> {
    let Place {
        stamps,
        config,
        fallback,
        identity,
        interface,
    } = place;
    let config = Arc::new(config);
    if !config.vip.is_empty() {
        net::require_capabilities()?;
    }
    let secrets = config.read_secrets()?;
    let prober = Prober::new(&config.health_check)?;

    let reservation = identity::reserve(&config.vip_addresses())?;
    let admin_listeners = admin::Listeners::bind(&config)?;
    let listeners = Listeners::open(&config, ingress::wanted(&config, &identity)?)?;
    let transparent = listeners.transparent_addresses();
    let state_file = StateFile::open(&config.admin.socket, records.directory());
    let link_name = interface
        .as_ref()
        .map(|one| one.link.name.clone())
        .unwrap_or_default();
    let direct = direct::Settings::for_api(&config, &identity, &link_name);
    let (direct_sender, direct_messages) = mpsc::unbounded_channel();
    let mut api = Frontend::start(
        listeners,
        &config,
        &state_file.load(),
        direct,
        direct_sender,
    )?;
    let (peer_sender, peer_events) = mpsc::channel(PEER_EVENT_QUEUE);
    let mut channel = PeerChannel::new(identity.clone(), peer_sender);
    channel.configure(&config, secrets)?;

    let configs = watch::Sender::new(config.clone());
    let is_from_file = fallback.is_none();
    let reloader = Reloader::start(stamps, fallback)?;
    let (request_sender, requests) = mpsc::channel(REQUEST_QUEUE);

    // From here on the host changes.
    let tproxy = ingress::intercept(&config, &transparent)?;
    if tproxy.is_none() && interface.is_some() {
        // A table that a crash left is inert, and a kernel without nftables has none.
        let _ = Interception::remove_leftovers(&config.vip_addresses());
    }
    info!(
        "kubeha-lb {} started as {} on port {}, with {}",
        crate::build::own_name(),
        identity.name,
        config.port,
        admin::words::counted(config.backends.len() as u64, "backend")
    );
    let make_way = tproxy.as_ref().map(TproxyTable::making_way);
    api.direct
        .start(|| make_way.into_iter().for_each(|make_way| make_way()));
    let (notice_sender, notices) = mpsc::unbounded_channel();
    let service = Service {
        capacity: api.pool.capacity(),
        watchdog: api.pool.watchdog.clone(),
        before_release: api.before_release(),
    };
    let start_election = |interface| {
        Instance::start(
            identity.clone(),
            interface,
            config.clone(),
            service,
            notice_sender,
        )
    };
    let vip = interface.map(start_election).transpose()?;
    let serve = admin::serve(admin_listeners, configs.subscribe(), request_sender);
    let ((), admin) = crate::runtime::spawn("admin", move || Ok(((), serve)))?;
    tokio::spawn(health::run(
        prober,
        configs.subscribe(),
        api.check_observer(),
    ));

    records.on_start();
    if is_from_file {
        records.on_config(config.clone());
    }

    let daemon = Daemon {
        notifier: Notifier::start(identity.name.clone(), configs.subscribe()),
        options,
        identity,
        started: Instant::now(),
        configs,
        reloader,
        digests: config_drift::digests(&config),
        api,
        vip,
        standing: None,
        channel,
        state_file,
        records,
        turns: Default::default(),
        tproxy,
        is_link_narrow: false,
        step_downs: Default::default(),
        admin,
        _reservation: reservation,
    };
    Ok((
        daemon,
        Inputs {
            signals,
            requests,
            notices,
            direct_messages,
            peer_events,
        },
    ))
}
