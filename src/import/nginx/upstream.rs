//! Reads an `upstream` block: its servers and how one is chosen.

use super::syntax::Directive;
use crate::config::{Backend, Balance, Config, Endpoint, Host};
use crate::import::servers::set_weights;
use crate::import::warning::{Refusal, Warnings};

pub const SET_THE_CHECK: &str =
    "each server gets a TCP check every second; tune it in `healthCheck`";

/// Says whether every server could be read.
pub fn read(
    upstream: &Directive,
    settings: &mut Config,
    warnings: &mut Warnings,
) -> Result<bool, Refusal> {
    let (mut weights, mut is_whole) = (Vec::new(), true);
    for directive in &upstream.block {
        let place = &directive.place;
        match directive.words()[..] {
            ["server", address, ref parameters @ ..] if parameters.contains(&"down") => {
                let cause = format!("server {address} is `down`, so it is left out");
                warnings.add(place, cause, "add it to `backends` when it is to serve");
            }
            ["server", ..] => match server(directive, warnings) {
                Some((backend, weight)) => {
                    settings.backends.push(backend);
                    weights.push(weight);
                }
                None => is_whole = false,
            },
            ["least_conn"] => settings.balance = Balance::LeastConnections,
            [
                "hash",
                "$remote_addr" | "$binary_remote_addr" | "${remote_addr}",
                ..,
            ] => {
                settings.balance = Balance::Source;
            }
            [name @ ("hash" | "random" | "least_time"), ref rest @ ..] => {
                let (balance, fix) = match (name, rest) {
                    ("least_time", _) | ("random", ["two", ..]) => (
                        Balance::LeastConnections,
                        "least-connections is used in its place",
                    ),
                    _ => (
                        Balance::RoundRobin,
                        "round-robin is used; `balance` also takes least-connections and source",
                    ),
                };
                settings.balance = balance;
                warnings.dropped(place, &directive.words().join(" "), fix);
            }
            ["include", ..] => return Err(missing_include(directive)),
            ["state", ..] => {
                let cause = "this upstream keeps its servers in a `state` file";
                return Err(Refusal::at(
                    place,
                    cause,
                    "import a copy with that file's lines here",
                ));
            }
            ["zone" | "resolver" | "resolver_timeout", ..] => {}
            _ if directive.name().starts_with("check") => {
                warnings.dropped(place, directive.name(), SET_THE_CHECK);
            }
            _ => warnings.unsupported(place, directive.name()),
        }
    }
    set_weights(&mut settings.backends, &weights);
    Ok(is_whole)
}

/// What it would have added can't be done without.
pub fn missing_include(include: &Directive) -> Refusal {
    Refusal::at(
        &include.place,
        format!("`include {}` matches no file here", include.value()),
        "import on the master, or copy nginx's whole folder",
    )
}

/// Unlike in `http`, the port can't be left out.
pub fn backend(address: &str) -> Option<Backend> {
    let endpoint: Endpoint = address.parse().ok()?;
    let has_port = address.parse::<Host>().is_err();
    has_port.then(|| Backend::new(endpoint.to_string(), endpoint))
}

fn server(server: &Directive, warnings: &mut Warnings) -> Option<(Backend, u32)> {
    let (place, address) = (&server.place, server.value());
    let mut backend =
        warnings.breaking(|it| it.require(backend(address), place, "server", address))?;
    let mut weight = 1;
    for parameter in server.words().into_iter().skip(2) {
        let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
        let mut number = || warnings.require(value.parse::<u32>().ok(), place, name, value);
        match name {
            "weight" => weight = number().unwrap_or(1).max(1),
            "max_conns" => backend.max_connections = number().filter(|limit| *limit > 0),
            "backup" => backend.backup = true,
            "max_fails" | "fail_timeout" => warnings.add(
                place,
                "`max_fails` and `fail_timeout` are not carried over: checks find a failed server",
                SET_THE_CHECK,
            ),
            // Names are always looked up again.
            "resolve" => {}
            _ => warnings.unsupported(place, name),
        }
    }
    Some((backend, weight))
}
