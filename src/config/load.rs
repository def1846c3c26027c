//! From a file to a valid `Config`, or to a report of what is wrong with it.

use std::path::Path;

use anyhow::Context;

use super::problem::MAX_PROBLEMS;
use super::{
    CheckKind, Config, ExtraPort, Host, Problem, Report, Secret, Vrrp, hints, redact, shape,
    validate,
};
use crate::yaml::{self, Node, Position};

pub const MAX_FILE_BYTES: usize = 1 << 20;

#[derive(Debug, Clone)]
pub struct Loaded {
    pub config: Config,
    /// Holds warnings only.
    pub report: Report,
}

/// The error is a [`Report`] unless the file could not be read.
pub fn load(path: &Path) -> anyhow::Result<Loaded> {
    let source = crate::text::read(path, MAX_FILE_BYTES).map_err(|error| match error.kind() {
        std::io::ErrorKind::NotFound => {
            anyhow::anyhow!("no such file; make one with `kubeha-lb init`, or pass --config FILE")
        }
        std::io::ErrorKind::PermissionDenied => {
            anyhow::anyhow!("permission denied; it holds a secret, so run this with sudo")
        }
        std::io::ErrorKind::IsADirectory => {
            anyhow::anyhow!("it is a directory; pass the file inside it")
        }
        _ => error.into(),
    });
    let source = source.with_context(|| format!("cannot read the config {}", path.display()))?;
    let mut loaded = parse(&source, &path.display().to_string())?;
    if let Some(directory) = std::path::absolute(path)?.parent() {
        loaded.config.anchor_paths(directory);
    }
    Ok(loaded)
}

/// Parses and validates `source`. `file` is the name that problems are reported under.
pub fn parse(source: &str, file: &str) -> Result<Loaded, Report> {
    let mut report = Report {
        file: file.to_owned(),
        ..Report::default()
    };
    // Lines are quoted only once the structure says which of them hold secrets.
    let root = match only_document(source) {
        Ok(root) => root,
        Err(mut problem) => {
            problem.suspect_lookalikes_above(source);
            problem.suspect_lookalikes(source);
            problem.finish(source, false);
            report.errors.push(problem);
            return Err(report);
        }
    };
    let config = build(&root).map_err(|errors| report.errors = errors).ok();
    for fault in config.iter().flat_map(validate) {
        let problem = Problem::new(locate(&root, &fault.path), fault.cause, fault.fix);
        match fault.is_error {
            true => report.errors.push(problem),
            false => report.warnings.push(problem),
        }
    }
    let sensitive = redact::sensitive_lines(&root);
    for (problems, are_errors) in [(&mut report.errors, true), (&mut report.warnings, false)] {
        problems.sort_by_key(|problem| problem.position);
        problems.truncate(MAX_PROBLEMS);
        for problem in problems {
            if are_errors {
                problem.suspect_lookalikes(source);
            }
            problem.finish(source, !sensitive.contains(&problem.position.line));
        }
    }
    match config {
        Some(config) if report.errors.is_empty() => Ok(Loaded { config, report }),
        _ => Err(report),
    }
}

fn only_document(source: &str) -> Result<Node, Problem> {
    let mut documents = yaml::parse(source)
        .map_err(|error| {
            let fix = hints::syntax(&error, source);
            Problem::new(error.position, format!("not valid YAML: {error}"), fix)
        })?
        .into_iter();
    match (documents.next(), documents.next()) {
        (Some(root), None) => Ok(root),
        (_, Some(second)) => Err(Problem::new(
            second.position,
            "the file has a second YAML document",
            "remove the `---` line above",
        )),
        (None, _) => Err(Problem::new(
            Position::START,
            "the file is empty",
            "make a config with `kubeha-lb init`",
        )),
    }
}

fn build(root: &Node) -> Result<Config, Vec<Problem>> {
    let json = shape::fit(root)?;
    let mut config: Config = serde_path_to_error::deserialize(&json).map_err(|error| {
        // Our value types word their errors as "cause; fix".
        let message = error.inner().to_string();
        let parts = message.rsplit_once("; ");
        let (cause, fix) = parts.unwrap_or((&message, "correct this value"));
        vec![Problem::new(
            locate(root, &error.path().to_string()),
            cause,
            fix,
        )]
    })?;
    let dependent = config.dependent_defaults();
    if json["vrrp"]["advertInterval"].is_null() {
        config.vrrp.advert_interval = dependent.vrrp.advert_interval;
    }
    if json["healthCheck"]["timeout"].is_null() {
        config.health_check.timeout = dependent.health_check.timeout;
    }
    if json["backends"].is_null() {
        config.backends = dependent.backends;
    }
    // As the lines of `secretFile` are, so that the two spellings give one key.
    for secret in &mut config.secret.0 {
        *secret = Secret::new(secret.expose().trim());
    }
    for (index, extra) in config.extra_ports.iter_mut().enumerate() {
        fill_in(extra, &json["extraPorts"][index]);
    }
    let extra = config
        .extra_ports
        .iter_mut()
        .flat_map(|it| &mut it.backends);
    let backends = config.backends.iter_mut().chain(extra);
    for backend in backends.filter(|backend| backend.name.is_empty()) {
        backend.name = backend.address.to_string();
    }
    Ok(config)
}

/// Gives a port the defaults in which it differs from the API.
fn fill_in(extra: &mut ExtraPort, written: &serde_json::Value) {
    for (index, backend) in extra.backends.iter_mut().enumerate() {
        let address = written["backends"][index]["address"].as_str();
        if address.is_some_and(|text| text.parse::<Host>().is_ok()) {
            backend.address.port = extra.port;
        }
    }
    if let Some(check) = &mut extra.health_check {
        if written["healthCheck"]["kind"].is_null() {
            check.kind = (check.path.as_ref()).map_or(CheckKind::Tcp, |_| CheckKind::Http);
        }
        if written["healthCheck"]["timeout"].is_null() {
            check.timeout = check.timeout.min(check.interval);
        }
    }
}

impl Config {
    /// The defaults, with those that depend on other settings worked out from this config.
    pub(super) fn dependent_defaults(&self) -> Self {
        let mut defaults = Self {
            backends: self.backends_from_nodes(),
            ..Self::default()
        };
        if self.vrrp.version == 2 {
            defaults.vrrp.advert_interval = Vrrp::DEFAULT_V2_INTERVAL;
        }
        let timeout = &mut defaults.health_check.timeout;
        *timeout = self.health_check.interval.min(*timeout);
        defaults
    }
}

/// The position of a path such as `nodes[1].address`, or of as much of it as the file has.
fn locate(root: &Node, path: &str) -> Position {
    let mut node = root;
    for step in path.split(['.', '[', ']']).filter(|step| !step.is_empty()) {
        let item = || node.items().get(step.parse::<usize>().ok()?);
        match node.get(step).or_else(item) {
            Some(child) => node = child,
            None => break,
        }
    }
    node.position
}
