//! Keeps the prober as the settings and the certificate files have it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;
use tracing::info;

use super::Prober;
use super::tls::Credentials;
use crate::config::{Config, HealthCheck};

/// A read that takes longer is left to finish, and looked at again next time.
const PATIENCE: Duration = Duration::from_secs(1);

type Outcome = anyhow::Result<Option<Prober>>;

/// Files are read on another thread, so that a hung mount stops no check.
#[derive(Default)]
pub(super) struct Renewal {
    reading: Option<(Arc<Config>, oneshot::Receiver<Outcome>)>,
}

impl Renewal {
    /// Replaces the prober if its settings or its files have changed.
    pub async fn renew(
        &mut self,
        probers: &watch::Sender<Arc<Prober>>,
        config: &Arc<Config>,
    ) -> anyhow::Result<()> {
        let (current, settings) = (probers.borrow().clone(), &config.health_check);
        let renewed = match settings.ca_file.is_some() || settings.cert_file.is_some() {
            true => self.read(current.clone(), config).await?,
            false => successor(&current, settings)?,
        };
        if let Some(prober) = renewed {
            probers.send_replace(Arc::new(prober));
            if current.settings == *settings {
                info!("health checks now use the renewed certificate files");
            }
        }
        Ok(())
    }

    async fn read(&mut self, current: Arc<Prober>, config: &Arc<Config>) -> Outcome {
        self.reading.take_if(|(old, _)| !Arc::ptr_eq(old, config));
        let (_, reading) = self.reading.get_or_insert_with(|| {
            let settings = config.health_check.clone();
            let read = move || successor(&current, &settings);
            (config.clone(), crate::runtime::aside("certificates", read))
        });
        let Ok(outcome) = timeout(PATIENCE, reading).await else {
            bail!("reading their files is blocked; look for a hung mount");
        };
        self.reading = None;
        (outcome.ok()).context("cannot start a thread to read them; raise the limit on threads")?
    }
}

fn successor(current: &Prober, settings: &HealthCheck) -> Outcome {
    let is_current =
        current.settings == *settings && current.credentials == Credentials::read(settings)?;
    (!is_current).then(|| Prober::new(settings)).transpose()
}
