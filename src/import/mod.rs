//! Turns haproxy, keepalived and kube-vip files into a config.
//!
//! Each reader reports every proxy and virtual router that it finds. `choose` picks the
//! apiserver's, and `assemble` makes one config of them. Only `disk` opens files, and nothing
//! resolves a name.

mod advice;
mod assemble;
mod choose;
mod disk;
mod format;
mod haproxy;
mod inventory;
mod keepalived;
mod limits;
mod manifest;
mod nodes;
mod repair;
mod variables;
mod warning;

use std::collections::BTreeMap;

pub use advice::Advice;
pub use disk::import_files;
pub use limits::*;
pub use warning::{MAX_WARNINGS, Refusal, Warning};

use crate::config::{Config, Node, Vip};
use format::Format;
use inventory::Inventory;
use warning::Place;

/// What the user says where the files leave something open.
#[derive(Debug, Clone, Default)]
pub struct Options {
    pub nodes: Vec<Node>,
    pub vips: Vec<Vip>,
    pub port: Option<u16>,
    pub proxy: Option<String>,
    pub instance: Option<String>,
    pub variables: BTreeMap<String, String>,
}

#[derive(Debug, Clone)]
pub struct Imported {
    pub config: Config,
    pub warnings: Vec<Warning>,
    pub after_migration: Vec<Advice>,
}

/// Imports the text of one haproxy.cfg.
pub fn from_haproxy(text: &str, options: &Options) -> Result<Imported, Refusal> {
    from_text(Format::Haproxy, "haproxy.cfg", text, options)
}

/// Imports the text of one keepalived.conf. Its includes match nothing.
pub fn from_keepalived(text: &str, options: &Options) -> Result<Imported, Refusal> {
    from_text(Format::Keepalived, "keepalived.conf", text, options)
}

/// Imports the text of one osixia/keepalived or kube-vip manifest.
pub fn from_manifest(text: &str, options: &Options) -> Result<Imported, Refusal> {
    from_text(Format::Yaml, "pod.yaml", text, options)
}

fn from_text(
    format: Format,
    name: &str,
    text: &str,
    options: &Options,
) -> Result<Imported, Refusal> {
    let sources = vec![(format, Source::new(name, text))];
    import(sources, options, &mut NoIncludes, Inventory::default())
}

/// A whole file, or one that a ConfigMap holds.
#[derive(Debug, Clone)]
struct Source {
    start: Place,
    text: String,
}

impl Source {
    fn new(name: &str, text: &str) -> Self {
        Self {
            start: Place::new(name, 1),
            // Web pages leave these invisible characters in what is copied from them.
            text: text.replace(['\u{feff}', '\u{200b}'], ""),
        }
    }

    fn lines(&self) -> impl Iterator<Item = (Place, &str)> {
        let numbered = self.text.lines().zip(self.start.line..);
        numbered.map(|(text, line)| (self.start.at_line(line), text))
    }
}

/// Finds the files that a keepalived `include` names.
trait Includes {
    /// `root` is the file that the user named, and `from` the one that has the `include`.
    fn matching(&mut self, pattern: &str, root: &str, from: &str) -> Result<Vec<Source>, String>;
}

struct NoIncludes;

impl Includes for NoIncludes {
    fn matching(&mut self, _: &str, _: &str, _: &str) -> Result<Vec<Source>, String> {
        Ok(Vec::new())
    }
}

fn import(
    mut sources: Vec<(Format, Source)>,
    options: &Options,
    includes: &mut dyn Includes,
    mut inventory: Inventory,
) -> Result<Imported, Refusal> {
    // Manifests go first: they hold other files, and the environment that those refer to.
    let mut embedded = Vec::new();
    inventory.variables = options.variables.clone();
    for source in of_format(&sources, Format::Yaml) {
        embedded.extend(manifest::read(source, &mut inventory)?);
    }
    sources.extend(embedded);

    let mut budget = Budget::default();
    let haproxy_files = of_format(&sources, Format::Haproxy);
    haproxy::read(&haproxy_files, &mut budget, &mut inventory)?;
    let keepalived_files = of_format(&sources, Format::Keepalived);
    keepalived::read(
        &keepalived_files,
        &options.nodes,
        includes,
        &mut budget,
        &mut inventory,
    )?;
    assemble::assemble(inventory, options)
}

fn of_format(sources: &[(Format, Source)], wanted: Format) -> Vec<&Source> {
    let matching = sources.iter().filter(|(format, _)| *format == wanted);
    matching.map(|(_, source)| source).collect()
}
