//! The files in manifests/monitoring, against real Prometheus and real daemons.

mod files;
mod prometheus;
mod scraping;
