//! Works out one health check from a backend's `option`s and rules and a server's parameters.

use std::path::{Path, PathBuf};

use super::global::Global;
use super::servers::Parameters;
use crate::config::{CheckKind, HealthCheck, Period};
use crate::import::warning::{Place, Warnings};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Protocol {
    Tcp,
    SslHello,
    Http,
}

#[derive(Debug, Default)]
pub struct Checks<'a> {
    /// The last `option` that chose a protocol.
    chosen: Option<(Protocol, &'a str, &'a Place)>,
    path: Option<&'a str>,
    connects_with_ssl: bool,
    /// Rules that we can't follow, each with the protocol under which haproxy did.
    other_rules: Vec<(Protocol, String, &'a Place)>,
    pub timeout: Option<Period>,
}

impl<'a> Checks<'a> {
    /// Says whether the line was about checks.
    pub fn read(&mut self, words: &[&'a str], place: &'a Place, warnings: &mut Warnings) -> bool {
        match *words {
            ["option", option @ "httpchk", ref arguments @ ..] => {
                self.choose(Protocol::Http, option, place, warnings);
                if let [path] | [_, path, ..] = *arguments {
                    self.path = Some(path);
                }
            }
            ["option", option @ "ssl-hello-chk", ..] => {
                self.choose(Protocol::SslHello, option, place, warnings);
            }
            ["option", option @ "tcp-check", ..] => {
                self.choose(Protocol::Tcp, option, place, warnings);
            }
            ["no", "option", option, ..] if self.chosen.is_some_and(|c| c.1 == option) => {
                self.chosen = None;
            }
            [rule @ ("http-check" | "tcp-check"), action, ref rest @ ..] => {
                self.read_rule(rule, action, rest, place);
            }
            _ => return false,
        }
        true
    }

    fn choose(&mut self, new: Protocol, name: &'a str, place: &'a Place, warnings: &mut Warnings) {
        if let Some((old, old_name, old_place)) = self.chosen.replace((new, name, place))
            && old != new
            && old != Protocol::Tcp
        {
            warnings.add(
                old_place,
                format!("`option {old_name}` had no effect: the later `option {name}` replaced it"),
                "set `healthCheck.kind` if you meant the earlier one",
            );
        }
    }

    fn read_rule(&mut self, rule: &str, action: &str, arguments: &[&'a str], place: &'a Place) {
        let after = |key: &str| arguments.windows(2).find(|pair| pair[0] == key);
        let followed = match (rule, action) {
            (_, "comment") => true,
            (_, "connect") => {
                self.connects_with_ssl |= arguments.contains(&"ssl");
                after("port").or(after("addr")).is_none()
            }
            ("http-check", "send") => {
                let path = after("uri").or(after("uri-lf")).map(|pair| pair[1]);
                self.path = path.or(self.path);
                let logs_in = |word: &&str| word.eq_ignore_ascii_case("authorization");
                !arguments.iter().any(logs_in)
            }
            ("http-check", "expect") => matches!(arguments, ["status", "200"] | ["string", "ok"]),
            _ => false,
        };
        if !followed {
            let protocol = match rule {
                "http-check" => Protocol::Http,
                _ => Protocol::Tcp,
            };
            let name = format!("{rule} {action}");
            self.other_rules.push((protocol, name, place));
        }
    }

    pub fn health_check(
        &self,
        server: &Parameters,
        server_place: &Place,
        connect_timeout: Option<Period>,
        global: &Global,
        warnings: &mut Warnings,
    ) -> HealthCheck {
        let check = server.check;
        let protocol = self.chosen.map(|(protocol, ..)| protocol);
        let ssl = self.connects_with_ssl || check.ssl.unwrap_or(server.ssl && check.port.is_none());
        let kind = match protocol {
            Some(Protocol::Http) => CheckKind::Https,
            Some(Protocol::SslHello) => CheckKind::Tls,
            _ if ssl => CheckKind::Tls,
            _ => CheckKind::Tcp,
        };
        if let (Some((Protocol::Http, _, place)), false) = (self.chosen, ssl) {
            warnings.add(
                place,
                "`option httpchk` asked in plain HTTP; the check now uses HTTPS, as apiservers do",
                "check that the apiserver itself answers `healthCheck.path`",
            );
        }
        for (_, name, place) in self.other_rules.iter().filter(|r| Some(r.0) == protocol) {
            let fix = "an https check asks the backend's own port without a login, and takes \
                       200, 401 or 403 as up; `healthCheck.certFile` gives it a login";
            warnings.dropped(place, name, fix);
        }
        // `inter` bounds the whole check, unless `timeout check` divides it into steps.
        let limit = match kind {
            CheckKind::Tcp => self.timeout.and(connect_timeout),
            _ => self.timeout,
        };
        let file = |base: &Option<String>, name: Option<&str>| -> Option<PathBuf> {
            let name = name.filter(|_| ssl)?;
            Some(Path::new(base.as_deref().unwrap_or_default()).join(name))
        };
        let ca_file = file(&global.ca_base, check.ca_file.filter(|_| check.verifies));
        let certificate = file(&global.crt_base, check.certificate);
        if ca_file.is_some() || certificate.is_some() {
            warnings.add(
                server_place,
                "checks use the `ca-file` or `crt` at the path that haproxy saw",
                "if haproxy ran in a container, write the host's paths under `healthCheck`",
            );
        }
        HealthCheck {
            kind,
            path: self
                .path
                .filter(|_| kind == CheckKind::Https)
                .map(Into::into),
            interval: check.interval,
            timeout: limit.map_or(check.interval, |limit| limit.min(check.interval)),
            rise: check.rise,
            fall: check.fall,
            ca_file,
            cert_file: certificate.clone(),
            key_file: certificate,
            ..HealthCheck::default()
        }
    }
}
