//! Opens, changes and closes the `extraPorts`. One that can't be opened stops nothing else.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::{info, warn};

use super::frontend::Frontend;
use super::ingress;
use super::state::Daemon;
use crate::config::Config;
use crate::datapath::relay::Listeners;
use crate::health::Prober;
use crate::logging::{about_port, inheriting};
use crate::model::Role;

const RETRY: Duration = Duration::from_secs(5);

impl Daemon {
    /// Makes the open ports those of the running config. A port goes by its number.
    pub(super) fn apply_ports(&mut self) {
        let config = self.config();
        let numbers = Vec::from_iter(config.extra_ports.iter().map(|extra| extra.port));
        let is_gone = |it: &mut Frontend| it.extra.is_some_and(|port| !numbers.contains(&port));
        for frontend in self.ports.open.extract_if(.., is_gone) {
            self.ports.resetters.remove(&frontend);
            about_port(frontend.extra, || {
                frontend.close();
                info!("closed, since it has left the config");
            });
        }
        self.state_file.keep_ports(&numbers);

        let earlier = std::mem::take(&mut self.ports.failures);
        for extra in &config.extra_ports {
            let alone = Arc::new(config.for_port(extra));
            about_port(Some(extra.port), || {
                if let Err(error) = self.apply_port(&alone) {
                    let cause = format!("{error:#}");
                    if earlier.get(&extra.port) != Some(&cause) {
                        warn!("cannot serve {}: {cause}", extra.name);
                    }
                    self.ports.failures.insert(extra.port, cause);
                }
            });
        }
        self.ports.next_try = (!self.ports.failures.is_empty()).then(|| Instant::now() + RETRY);
        self.publish_view();
        self.review_peers();
    }

    fn apply_port(&mut self, config: &Arc<Config>) -> anyhow::Result<()> {
        let (extra, direct) = (Some(config.port), self.direct_settings(config));
        if let Some((frontend, _)) = self.frontend_and_channel(extra) {
            frontend.reconfigure(config, direct);
            return Ok(());
        }
        let listeners = Listeners::open(config, ingress::wanted(config, &self.identity)?)?;
        let overrides = self.state_file.overrides(extra);
        let mut frontend = Frontend::start(listeners, config, &overrides, direct)?;
        let prober = Prober::new(&config.health_check);
        // Its checks have a thread of their own, so that many backends can't delay the API's.
        let started = prober.and_then(|prober| {
            let (checks, runtime) = (frontend.checks(prober), crate::runtime::build()?);
            let run = inheriting(move || {
                runtime.block_on(checks);
                runtime.shutdown_background();
            });
            std::thread::Builder::new()
                .name("port-checks".into())
                .spawn(run)?;
            frontend.attach()
        });
        if let Err(error) = started {
            frontend.close();
            return Err(error);
        }
        frontend.set_holder(self.role() == Some(Role::Holder));
        self.ports.resetters.add(&frontend);
        self.ports.open.push(frontend);
        info!("open");
        Ok(())
    }
}
