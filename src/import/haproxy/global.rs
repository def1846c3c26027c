//! The `global` section, and the others that belong to no proxy.

use super::sections::{Kind, Section};
use crate::config::Admin;
use crate::import::warning::Warnings;

/// The rest of `global` tunes haproxy's own process, and has no meaning without it.
const UNSUPPORTED: [&str; 6] = [
    "lua-load",
    "lua-load-per-thread",
    "maxconnrate",
    "maxsessrate",
    "maxsslrate",
    "server-state-file",
];

#[derive(Debug, Clone, Default)]
pub struct Global {
    pub max_connections: Option<u32>,
    pub ca_base: Option<String>,
    pub crt_base: Option<String>,
}

impl Global {
    pub fn read(&mut self, section: &Section, warnings: &mut Warnings) {
        let place = &section.place;
        match section.kind {
            Kind::Global => self.read_global(section, warnings),
            Kind::Other(name @ "peers") => {
                let fix = "none is needed: `nodes` share their stick table over the peer channel";
                warnings.dropped(place, name, fix);
            }
            Kind::Other(name @ "resolvers") => {
                let fix = "check that the nodes' own resolver knows the backends' names";
                warnings.dropped(place, name, fix);
            }
            Kind::Other(name @ ("program" | "log-forward")) => warnings.unsupported(place, name),
            // The others do nothing until a proxy refers to them, and that line gets the warning.
            _ => {}
        }
    }

    fn read_global(&mut self, section: &Section, warnings: &mut Warnings) {
        for line in &section.lines {
            let place = &line.place;
            match line.words()[..] {
                ["maxconn", count, ..] => {
                    let count = warnings.require(count.parse().ok(), place, "maxconn", count);
                    self.max_connections = count.filter(|count| *count > 0);
                }
                ["ca-base", folder] => self.ca_base = Some(folder.to_owned()),
                ["crt-base", folder] => self.crt_base = Some(folder.to_owned()),
                ["stats", "socket", ..] => {
                    let socket = Admin::default().socket;
                    let fix = format!("point the tools that use it at {}", socket.display());
                    warnings.dropped(place, "stats socket", &fix);
                }
                [keyword, ..] if UNSUPPORTED.contains(&keyword) => {
                    warnings.unsupported(place, keyword);
                }
                _ => {}
            }
        }
    }
}
