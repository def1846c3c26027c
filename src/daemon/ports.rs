//! Opens, changes and closes the `extraPorts`. One that can't be opened stops nothing else.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::ensure;
use tracing::{info, warn};

use super::frontend::Frontend;
use super::ingress;
use super::state::Daemon;
use crate::config::Config;
use crate::datapath::relay::Listeners;
use crate::logging::about_port;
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
            let extra = frontend.extra;
            about_port(extra, || {
                (self.ports.closing).extend(frontend.close().map(|thread| (extra, thread)));
                info!("closed, since it has left the config");
            });
        }
        (self.ports.closing).retain(|(_, thread)| !thread.is_finished());
        let is_one_waiting = numbers
            .iter()
            .any(|port| self.ports.is_closing(Some(*port)));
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
        let pause = if is_one_waiting {
            Duration::ZERO
        } else {
            RETRY
        };
        self.ports.next_try = (!self.ports.failures.is_empty()).then(|| Instant::now() + pause);
        self.publish_view();
        self.review_peers();
    }

    fn apply_port(&mut self, config: &Arc<Config>) -> anyhow::Result<()> {
        let (extra, direct) = (Some(config.port), self.direct_settings(config));
        if let Some((frontend, _)) = self.frontend_and_channel(extra) {
            frontend.reconfigure(config, direct);
            return Ok(());
        }
        ensure!(
            !self.ports.is_closing(extra),
            "it was removed a moment ago, and opens once its former connections have been reset"
        );
        let listeners = Listeners::open(config, ingress::wanted(config, &self.identity)?)?;
        let overrides = self.state_file.overrides(extra);
        let mut frontend = Frontend::start(listeners, config, &overrides, direct)?;
        let has_leftover_rules = self.ports.left_over.contains(&config.port);
        if let Err(error) = frontend.attach_in_background(has_leftover_rules) {
            (self.ports.closing).extend(frontend.close().map(|thread| (extra, thread)));
            return Err(error);
        }
        self.ports.left_over.remove(&config.port);
        frontend.set_holder(self.role() == Some(Role::Holder));
        self.ports.resetters.add(&frontend);
        self.ports.open.push(frontend);
        info!("open");
        Ok(())
    }
}
