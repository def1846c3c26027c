//! Reads a line from the control socket. No I/O.

use std::net::IpAddr;

use super::Call;
use crate::admin::csv::Rows;
use crate::model::AdminState;

pub const MAX_WEIGHT: u16 = 256;

pub const HELP: &str = "
  show info                               : this process
  show stat [<proxy> <type> <id>]         : counters as CSV
  show servers state                      : each server's state
  show table [<name> [key <address>]]     : the stick table
  show backend | show version             : the proxies' names; the version
  get weight <bk>/<srv>                   : a server's weight
  set server <bk>/<srv> weight <n>[%]     : change it, on every node
  set server <bk>/<srv> state ready|drain|maint [force]
                                          : change its state, on every node
  enable server <bk>/<srv>                : the same as state ready
  disable server <bk>/<srv> [force]       : the same as state maint
  shutdown sessions server <bk>/<srv>     : close its connections, on every node
  prompt | quit | help                    : stay connected; leave; this list";

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Line {
    Call(Result<Call, String>),
    /// Each of the commands between semicolons, or what is wrong with it.
    Haproxy(Vec<Result<HaproxyCommand, String>>),
}

/// One of haproxy's commands. What haproxy calls a server is a backend everywhere else here.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum HaproxyCommand {
    Help,
    Prompt,
    Quit,
    /// A blank line, or a setting that has no effect here.
    Nothing,
    ShowInfo,
    ShowVersion,
    ShowBackend,
    /// Of the named proxy, or of all.
    ShowServersState(Option<String>),
    ShowStat(Option<String>, Rows),
    ShowTables,
    ShowTable {
        name: String,
        key: Option<IpAddr>,
    },
    Server {
        proxy: String,
        server: String,
        action: Action,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    GetWeight,
    SetWeight(u16),
    /// Of the weight in the config.
    SetWeightPercent(u16),
    SetState {
        state: AdminState,
        force: bool,
    },
    ShutdownSessions,
}

pub fn parse(line: &str) -> Line {
    let line = line.trim_start_matches('\u{feff}').trim();
    if line.starts_with('{') {
        return Line::Call(serde_json::from_str(line).map_err(|error| {
            format!("the daemon does not know this call ({error}); use the CLI of its own release")
        }));
    }
    let command =
        |words: &Vec<String>| command(&words.iter().map(String::as_str).collect::<Vec<_>>());
    Line::Haproxy(split(line).iter().map(command).collect())
}

/// The words of each command. A backslash makes the next character ordinary.
fn split(line: &str) -> Vec<Vec<String>> {
    let (mut commands, mut words, mut word) = (Vec::new(), Vec::new(), String::new());
    let mut characters = line.chars();
    loop {
        match characters.next() {
            Some('\\') => word.extend(characters.next()),
            Some(c) if c != ';' && !c.is_whitespace() => word.push(c),
            separator => {
                if !word.is_empty() {
                    words.push(std::mem::take(&mut word));
                }
                let ends_command = matches!(separator, Some(';') | None);
                if ends_command && !words.is_empty() {
                    commands.push(std::mem::take(&mut words));
                }
                if separator.is_none() {
                    break;
                }
            }
        }
    }
    if commands.is_empty() {
        commands.push(Vec::new());
    }
    commands
}

fn command(words: &[&str]) -> Result<HaproxyCommand, String> {
    match words {
        [] | ["set", "timeout", "cli", _] => Ok(HaproxyCommand::Nothing),
        ["help", ..] => Ok(HaproxyCommand::Help),
        ["prompt"] => Ok(HaproxyCommand::Prompt),
        ["quit"] => Ok(HaproxyCommand::Quit),
        ["show", "info"] => Ok(HaproxyCommand::ShowInfo),
        ["show", "version"] => Ok(HaproxyCommand::ShowVersion),
        ["show", "backend"] => Ok(HaproxyCommand::ShowBackend),
        ["show", "servers", "state"] => Ok(HaproxyCommand::ShowServersState(None)),
        ["show", "servers", "state", proxy] => {
            Ok(HaproxyCommand::ShowServersState(Some((*proxy).into())))
        }
        ["show", "stat", filter @ ..] => {
            let proxy = filter
                .first()
                .filter(|it| **it != "-1")
                .map(|it| (*it).to_owned());
            rows(filter).map(|rows| HaproxyCommand::ShowStat(proxy, rows))
        }
        ["show", "table"] => Ok(HaproxyCommand::ShowTables),
        ["show", "table", name, filter @ ..] => Ok(HaproxyCommand::ShowTable {
            name: (*name).to_owned(),
            key: table_key(filter)?,
        }),
        ["get", "weight", target] => on(target, Action::GetWeight),
        ["set", "weight", target, value] | ["set", "server", target, "weight", value] => {
            on(target, weight(value)?)
        }
        ["set", "server", target, "state", rest @ ..] => on(target, state(rest)?),
        ["enable", "server", target] => on(target, state(&["ready"])?),
        ["disable", "server", target, rest @ ..] => {
            on(target, state(&[&["maint"], rest].concat())?)
        }
        ["shutdown", "sessions", "server", target] => on(target, Action::ShutdownSessions),
        _ => Err(format!(
            "Unknown command. Please enter one of the following commands only:{HELP}"
        )),
    }
}

fn on(target: &str, action: Action) -> Result<HaproxyCommand, String> {
    match target.split_once('/') {
        Some((proxy, server)) if !server.is_empty() => {
            let (proxy, server) = (proxy.to_owned(), server.to_owned());
            Ok(HaproxyCommand::Server {
                proxy,
                server,
                action,
            })
        }
        _ => Err("Require 'backend/server'.".into()),
    }
}

fn state(words: &[&str]) -> Result<Action, String> {
    let (words, force) = match words {
        [words @ .., "force" | "--force"] => (words, true),
        _ => (words, false),
    };
    let state = match words {
        ["ready"] => AdminState::Enabled,
        ["drain"] => AdminState::Drain,
        ["maint"] => AdminState::Maintenance,
        _ => return Err("'set server <srv> state' expects 'ready', 'drain' and 'maint'.".into()),
    };
    Ok(Action::SetState { state, force })
}

fn weight(text: &str) -> Result<Action, String> {
    let action = match text.strip_suffix('%') {
        Some(percent) => percent.parse().ok().map(Action::SetWeightPercent),
        None => text
            .parse()
            .ok()
            .filter(|weight| *weight <= MAX_WEIGHT)
            .map(Action::SetWeight),
    };
    action
        .ok_or_else(|| format!("Absolute weight can only be between 0 and {MAX_WEIGHT} inclusive."))
}

fn rows(filter: &[&str]) -> Result<Rows, String> {
    let rows = match filter {
        [] => Some(Rows::ALL),
        [_proxy, kinds, id] => {
            kinds
                .parse()
                .ok()
                .zip(id.parse().ok())
                .map(|(kinds, id): (i32, i32)| Rows {
                    frontend: kinds & 1 != 0,
                    backend: kinds & 2 != 0,
                    servers: kinds & 4 != 0,
                    server_id: id.try_into().ok(),
                })
        }
        _ => None,
    };
    rows.ok_or_else(|| "'show stat' gives only CSV, and takes only '<proxy> <type> <id>'.".into())
}

fn table_key(filter: &[&str]) -> Result<Option<IpAddr>, String> {
    match filter {
        [] => Ok(None),
        ["key", key] => match key.parse::<IpAddr>() {
            Ok(address) => Ok(Some(address.to_canonical())),
            Err(_) => Err("Invalid key; write an IP address.".into()),
        },
        _ => Err("'show table <name>' takes only 'key <address>'.".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn commands(line: &str) -> Vec<Result<HaproxyCommand, String>> {
        match parse(line) {
            Line::Haproxy(commands) => commands,
            Line::Call(call) => panic!("{line} was read as {call:?}"),
        }
    }

    #[test]
    fn a_line_is_read_as_people_type_it() {
        let expected = [
            Ok(HaproxyCommand::ShowInfo),
            Ok(HaproxyCommand::ShowStat(None, Rows::ALL)),
        ];
        for line in [
            "show info;show stat",
            "\u{feff} show\t info ; show stat -1 -1 -1;\r\n",
        ] {
            assert_eq!(commands(line), expected, "{line:?}");
        }
    }

    #[test]
    fn a_server_may_have_any_name() {
        let (server, action) = ("a/b;c".to_owned(), Action::GetWeight);
        assert_eq!(
            commands(r"get weight old_name/a/b\;c"),
            [Ok(HaproxyCommand::Server {
                proxy: "old_name".into(),
                server,
                action
            })]
        );
    }

    #[test]
    fn a_mistyped_command_changes_nothing() {
        for line in [
            "disable server cp1",
            "disable server b/",
            "disable server b/cp1 now",
            "set server b/cp1 state",
            "set server b/cp1 state force",
            "set server b/cp1 weight 257",
            "set server b/cp1 weight -1",
            "set server b/cp1 weight %",
            "show stat typed",
            "show table t key cp1",
        ] {
            assert!(matches!(commands(line)[..], [Err(_)]), "{line}");
        }
    }
}
