//! Brings what the original allowed, and we don't, within the config's rules.

use std::collections::HashSet;
use std::sync::LazyLock;

use super::warning::{Refusal, Warnings};
use crate::config::{self, Config, Fault, Secret};

/// The result is what `check` loads from the printed file.
pub fn make_valid(mut config: Config, warnings: &mut Warnings) -> Result<Config, Refusal> {
    fit(&mut config, "", warnings);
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

/// `whose` follows a setting's name in a warning.
pub fn fit(config: &mut Config, whose: &str, warnings: &mut Warnings) {
    rename_twins(config);
    cap_numbers(config, whose, warnings);
    for Fault {
        path,
        cause,
        fix,
        is_error,
        ..
    } in config::validate(config)
    {
        if is_error && reset(config, &path) {
            let cause = format!("`{path}`{whose} is not carried over, because {cause}");
            match path.starts_with("vrrp.") {
                true => warnings.breaking(|it| it.add_general(cause, fix)),
                false => warnings.add_general(cause, fix),
            }
        }
    }
}

/// The schema has the limits, so that they are declared once. `kind` is the schema's keyword.
pub fn limit(path: &str, kind: &str) -> Option<u32> {
    static SCHEMA: LazyLock<serde_json::Value> = LazyLock::new(config::json_schema);
    let setting = (path.split('.')).fold(&*SCHEMA, |node, key| &node["properties"][key]);
    setting[kind].as_u64()?.try_into().ok()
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

fn cap_numbers(config: &mut Config, whose: &str, warnings: &mut Warnings) {
    for (path, number) in [
        ("retries", &mut config.retries),
        ("maxConnections", &mut config.max_connections),
        ("sticky.size", &mut config.sticky.size),
        ("healthCheck.rise", &mut config.health_check.rise),
        ("healthCheck.fall", &mut config.health_check.fall),
    ] {
        if let Some(highest) = limit(path, "maximum").filter(|highest| *number > *highest) {
            let cause =
                format!("`{path}`{whose} is lowered from {number} to its limit of {highest}");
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
