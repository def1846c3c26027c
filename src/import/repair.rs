//! Brings what the original allowed, and we don't, within the config's rules.

use std::collections::HashSet;

use super::warning::{Refusal, Warnings};
use crate::config::{self, Config, Secret};

/// The result is what `check` loads from the printed file.
pub fn make_valid(mut config: Config, warnings: &mut Warnings) -> Result<Config, Refusal> {
    rename_twins(&mut config);
    cap_numbers(&mut config, warnings);
    for fault in config::validate(&config) {
        if fault.is_error && reset(&mut config, &fault.path) {
            let cause = format!(
                "`{}` is not carried over, because {}",
                fault.path, fault.cause
            );
            warnings.add_general(cause, fault.fix);
        }
    }
    match config::parse(&config.to_yaml(), "import") {
        Ok(loaded) => Ok(loaded.config),
        Err(report) => {
            let error = report
                .errors
                .first()
                .expect("a refused config has an error");
            Err(Refusal::general(
                format!("the files make no valid config: {}", error.cause),
                format!("{}, in the files or with --node and --vip", error.fix),
            ))
        }
    }
}

/// haproxy lets two servers of a backend share a name.
fn rename_twins(config: &mut Config) {
    let mut seen = HashSet::new();
    for (index, backend) in config.backends.iter_mut().enumerate() {
        if !seen.insert(backend.name.clone()) {
            backend.name = format!("{}-{}", backend.name, index + 1);
        }
    }
}

/// The schema has the limits, so that they are declared once.
fn cap_numbers(config: &mut Config, warnings: &mut Warnings) {
    let schema = config::json_schema();
    for (path, number) in [
        ("retries", &mut config.retries),
        ("maxConnections", &mut config.max_connections),
        ("sticky.size", &mut config.sticky.size),
        ("healthCheck.rise", &mut config.health_check.rise),
        ("healthCheck.fall", &mut config.health_check.fall),
    ] {
        let setting = path
            .split('.')
            .fold(&schema, |node, key| &node["properties"][key]);
        let highest = setting["maximum"]
            .as_u64()
            .and_then(|n| u32::try_from(n).ok());
        if let Some(highest) = highest.filter(|highest| *number > *highest) {
            let cause = format!("`{path}` is lowered from {number} to its limit of {highest}");
            warnings.add_general(cause, "check that this is enough");
            *number = highest;
        }
    }
}

/// Says whether the config can do without the setting at `path`.
fn reset(config: &mut Config, path: &str) -> bool {
    let defaults = Config::default();
    let check = &mut config.health_check;
    match path {
        "interface" => config.interface = None,
        "healthCheck.path" => check.path = None,
        "healthCheck.interval" => check.interval = defaults.health_check.interval,
        "healthCheck.timeout" => check.timeout = defaults.health_check.timeout.min(check.interval),
        "timeouts.connect" => config.timeouts.connect = defaults.timeouts.connect,
        "sticky.expire" => config.sticky.expire = defaults.sticky.expire,
        "admin.statsPath" => config.admin.stats_path = defaults.admin.stats_path,
        "admin.monitorPath" => config.admin.monitor_path = None,
        "admin.user" => config.admin.user = Some("admin".to_owned()),
        "vrrp.password" => config.vrrp.password = None,
        "admin.password" => config.admin.password = Some(Secret::generate()),
        _ => return false,
    }
    true
}
