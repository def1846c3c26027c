//! The files in manifests/monitoring, against real Prometheus and real daemons.

#[path = "../lab/mod.rs"]
mod lab;

mod files;
mod prometheus;
mod scraping;
