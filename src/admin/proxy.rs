//! Each port as one of haproxy's proxies, which is how the CSV and the control socket show it.

use crate::config::{API_PORT_NAME, API_PROXY_NAME, Config};
use crate::model::Status;

pub struct Proxy {
    pub name: String,
    /// The API's is 1.
    pub id: usize,
    /// The number of one of the `extraPorts`.
    pub extra: Option<u16>,
    pub is_open: bool,
    /// Both as if this were the only port.
    pub status: Status,
    pub config: Config,
}

impl Proxy {
    /// The API's is first.
    pub fn all(status: &Status, config: &Config) -> Vec<Self> {
        let api = Self {
            name: API_PROXY_NAME.into(),
            id: 1,
            extra: None,
            is_open: true,
            status: status.clone(),
            config: config.clone(),
        };
        let others = (2..).zip(&status.ports).filter_map(|(id, port)| {
            Some(Self {
                name: port.name.clone(),
                id,
                extra: Some(port.port),
                is_open: port.error.is_none(),
                status: status.for_port(port),
                config: config.for_port(config.extra_port(&port.name)?),
            })
        });
        [api].into_iter().chain(others).collect()
    }

    /// Any name but another port's means the API, so scripts written for haproxy keep theirs.
    pub fn named(name: &str, status: &Status, config: &Config) -> Self {
        let mut all = Self::all(status, config);
        let id = name.trim_start_matches('#').parse().ok();
        let index = all
            .iter()
            .position(|it| it.name == name || Some(it.id) == id);
        all.swap_remove(index.unwrap_or(0))
    }

    /// One, or without a name all.
    pub fn chosen(name: Option<&str>, status: &Status, config: &Config) -> Vec<Self> {
        match name {
            None => Self::all(status, config),
            Some(name) => vec![Self::named(name, status, config)],
        }
    }

    /// As commands name it.
    pub fn port_name(&self) -> String {
        (self.extra).map_or(API_PORT_NAME.into(), |_| self.name.clone())
    }
}
